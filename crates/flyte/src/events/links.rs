//! Where an attempt's logs are.

use std::convert::Infallible;

use taskaction_api::{AttemptRecord, Timestamp};
use taskaction_plugins::{Container, Workload};

use crate::{
    messages::{
        core::{
            ContainerContext, LogContext, PodLogContext, TaskLog,
            container_context::ProcessContext,
            task_log::{LinkType, MessageFormat},
        },
        timestamp,
    },
    placeholders::fill,
    pod::{Draft, is_debuggable},
    settings::LinkTemplate,
    task::{FlyteTask, Runner},
};

/// An event must stay small, however many workers a task has.
const MOST_PODS: usize = 64;

pub struct Pod<'a> {
    task: &'a FlyteTask,
    record: &'a AttemptRecord,
    /// Absent once it has been deleted.
    live: Option<&'a Workload>,
    /// The other Pods of an engine's workload that have a log.
    others: Vec<&'a Workload>,
    primary: String,
    debuggable: bool,
}

impl<'a> Pod<'a> {
    /// The Pod that has the task's own log. `None` for a task that has no Pod, or none yet.
    pub fn of(
        task: &'a FlyteTask,
        record: &'a AttemptRecord,
        workloads: &'a [Workload],
        members: &'a [Workload],
    ) -> Option<Self> {
        let draft = Draft::new(task, record.attempt).ok()?;
        let is_ours = |it: &&Workload| it.run.name == record.workload && it.action_uid == task.subject.uid;
        let (mut primary, mut others) = (draft.primary.clone(), Vec::new());
        let live = match task.runner {
            Runner::Sleep | Runner::Connector => return None,
            Runner::Pod => workloads.iter().find(is_ours),
            Runner::Engine(engine) => {
                others.extend(members.iter().filter(is_ours));
                let mains = others.iter().filter(|pod| (engine.is_main_pod)(&record.workload, &pod.key.name));
                let main = *mains.min_by_key(|pod| pod.stopped)?;
                others.retain(|pod| {
                    pod.uid != main.uid && pod.containers.iter().any(|it| it.started_at.is_some())
                });
                primary = engine.main_container.map_or(primary, str::to_owned);
                Some(main)
            }
        };
        Some(Self {
            task,
            record,
            live,
            others,
            primary,
            debuggable: is_debuggable(task, record.attempt, draft),
        })
    }

    fn name(&self) -> String {
        self.live.map_or(self.record.workload.clone(), |pod| pod.key.name.to_string())
    }

    /// The SDK takes a context to mean that logs are ready, so there is none until a container has started.
    pub fn context(&self) -> Option<LogContext> {
        self.record.started_at.as_ref()?;
        let describe = |name: &str, start: Option<Timestamp>, end: Option<Timestamp>| ContainerContext {
            container_name: name.to_owned(),
            process: Some(ProcessContext {
                container_start_time: start.map(timestamp),
                container_end_time: end.map(timestamp),
            }),
        };
        let listed = |init: bool| {
            let containers = self.containers().iter().filter(|container| container.is_init == init);
            containers.map(|it| describe(&it.name, it.started_at, it.finished_at)).collect::<Vec<_>>()
        };
        let mut containers = listed(false);
        if containers.is_empty() {
            let [start, end] = [&self.record.started_at, &self.record.finished_at]
                .map(|time| time.as_ref().map(|time| time.0));
            containers.push(describe(&self.primary, start, end));
        }
        let pod = PodLogContext {
            namespace: self.namespace().to_owned(),
            pod_name: self.name(),
            containers,
            init_containers: listed(true),
            primary_container_name: self.primary.clone(),
        };
        let others = self.others.iter().take(MOST_PODS).map(|other| {
            let containers = other.containers.iter().filter(|it| !it.is_init);
            PodLogContext {
                namespace: pod.namespace.clone(),
                pod_name: other.key.name.to_string(),
                primary_container_name: containers
                    .clone()
                    .next()
                    .map(|it| it.name.clone())
                    .unwrap_or_default(),
                containers: containers.map(|it| describe(&it.name, it.started_at, it.finished_at)).collect(),
                init_containers: Vec::new(),
            }
        });
        Some(LogContext {
            pods: [pod.clone()].into_iter().chain(others).collect(),
            primary_pod_name: self.name(),
        })
    }

    pub fn links(&self, is_ready: bool, now: Timestamp) -> Vec<TaskLog> {
        let plugins = &self.task.settings.files.plugins;
        let logs = if let Runner::Engine(engine) = self.task.runner {
            (engine.logs)(plugins)
        } else {
            &plugins.logs
        };
        let own = self
            .task
            .options
            .log_links
            .iter()
            .map(|link| TaskLog { link_type: LinkType::Dashboard.into(), ..link.clone() });
        let asked =
            self.task.template.config.get("link_type").map_or("", String::as_str).split(',').map(str::trim);
        let dynamic = asked.chain(self.debuggable.then_some("vscode")).filter_map(|key| {
            let template = logs.dynamic_log_links.get(key)?.clone();
            Some(if key == "vscode" {
                LinkTemplate { link_type: "ide".to_owned(), ..template }
            } else {
                template
            })
        });
        let configured = logs.templates().into_iter().chain(dynamic).flat_map(|template| {
            let link = TaskLog {
                name: template.display_name,
                message_format: MessageFormat::from_str_name(&template.message_format.to_uppercase())
                    .unwrap_or_default()
                    .into(),
                link_type: LinkType::from_str_name(&template.link_type.to_uppercase())
                    .unwrap_or_default()
                    .into(),
                show_while_pending: template.show_while_pending,
                hide_once_finished: template.hide_once_finished,
                ..TaskLog::default()
            };
            template.template_uris.into_iter().map(move |uri| TaskLog { uri, ..link.clone() })
        });
        let finish = |link: TaskLog| {
            let Ok(uri) = fill(&link.uri, |name| {
                Ok::<_, Infallible>(self.value(name, now).filter(|value| !value.is_empty()))
            });
            TaskLog { uri, ready: link.link_type() != LinkType::Ide || is_ready, ..link }
        };
        own.chain(configured).map(finish).collect()
    }

    fn value(&self, name: &str, now: Timestamp) -> Option<String> {
        let (task, record) = (self.task, self.record);
        if let Some((_, key)) =
            name.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("taskConfig"))
        {
            return task.template.config.get(key).cloned();
        }
        let (id, start) = (task.template.id.as_ref(), record.launched_at.as_ref().map_or(now, |time| time.0));
        let end = record.finished_at.as_ref().map_or(now, |time| time.0);
        let container_id = || {
            Some(
                self.containers()
                    .iter()
                    .find(|it| it.name == self.primary)?
                    .id
                    .rsplit("://")
                    .next()?
                    .to_owned(),
            )
        };
        Some(match name.to_lowercase().as_str() {
            "podname" => self.name(),
            "daskschedulername" => {
                self.others.iter().find(|pod| pod.key.name.contains("-scheduler-"))?.key.name.to_string()
            }
            "poduid" => self.live?.uid.clone(),
            "namespace" => self.namespace().to_owned(),
            "containername" => self.primary.clone(),
            "containerid" => container_id()?,
            "podrfc3339starttime" => format!("{start:.0}"),
            "podrfc3339finishtime" => format!("{end:.0}"),
            "podunixstarttime" => start.as_second().to_string(),
            "podunixfinishtime" => end.as_second().to_string(),
            "taskid" => id?.name.clone(),
            "taskversion" => id?.version.clone(),
            "taskorg" => id?.org.clone(),
            "taskproject" => id?.project.clone(),
            "taskdomain" => id?.domain.clone(),
            "taskretryattempt" => record.attempt.saturating_sub(1).to_string(),
            "nodeid" | "generatedname" => task.generated_name(record.attempt),
            "runname" | "executionname" => task.names.run.clone(),
            "actionname" => task.names.action.clone(),
            "executionproject" => task.names.project.clone(),
            "executiondomain" => task.names.domain.clone(),
            _ => return None,
        })
    }

    fn namespace(&self) -> &str {
        self.live.map_or(&self.task.subject.namespace, |pod| &pod.key.namespace)
    }

    fn containers(&self) -> &[Container] {
        self.live.map_or(&[], |pod| &pod.containers)
    }
}
