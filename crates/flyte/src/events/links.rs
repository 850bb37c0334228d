//! The links that Flyte shows beside an attempt.

use std::convert::Infallible;

use taskaction_api::Timestamp;
use taskaction_plugins::Workload;

use super::log_context::Pod;
use crate::{
    engine::{LinkSet, LinkSources, status_field},
    messages::core::{
        TaskLog,
        task_log::{LinkType, MessageFormat},
    },
    placeholders::fill,
    settings::LinkTemplate,
    task::{FlyteTask, Runner},
};

/// What an attempt's links are made from, besides its Pods.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub is_ready: bool,
    /// See [`taskaction_plugins::Plugin::status_fields`].
    pub status: &'a [(&'static str, String)],
    pub now: Timestamp,
}

impl Pod<'_> {
    pub fn links(&self, moment: Moment<'_>) -> Vec<TaskLog> {
        let (plugins, main_pod) = (&self.task.settings.files.plugins, self.name());
        let of_the_main_pod = |templates| LinkSet { templates, pod: main_pod.clone(), label: String::new() };
        let (logs, mut sets) = if let Runner::Engine(engine) = self.task.runner {
            let sources = LinkSources {
                plugins,
                workload: &self.record.workload,
                main_pod: &main_pod,
                pods: self.pods().map(|pod| pod.key.name.as_str()).collect(),
                status: moment.status,
                has_ended: self.record.finished_at.is_some(),
            };
            ((engine.logs)(plugins), (engine.links)(&sources))
        } else {
            (&plugins.logs, vec![of_the_main_pod(plugins.logs.templates())])
        };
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
        sets.push(of_the_main_pod(dynamic.collect()));

        let own = self.task.options.log_links.iter();
        let own = own.map(|link| {
            (TaskLog { link_type: LinkType::Dashboard.into(), ..link.clone() }, main_pod.as_str())
        });
        let configured = sets.iter().flat_map(|set| {
            set.templates
                .iter()
                .flat_map(|template| unfilled(template, &set.label))
                .map(|link| (link, set.pod.as_str()))
        });
        let finish = |(link, pod): (TaskLog, &str)| TaskLog {
            uri: filled(&link.uri, |name| self.variable(name, pod, moment)),
            ready: link.link_type() != LinkType::Ide || moment.is_ready,
            ..link
        };
        own.chain(configured).map(finish).collect()
    }

    fn pods(&self) -> impl Iterator<Item = &Workload> {
        self.live.into_iter().chain(self.others.iter().copied())
    }

    fn variable(&self, name: &str, pod_name: &str, moment: Moment<'_>) -> Option<String> {
        let (record, pod) = (self.record, self.pods().find(|pod| pod.key.name == pod_name));
        let [start, end] = [&record.launched_at, &record.finished_at]
            .map(|time| time.as_ref().map_or(moment.now, |time| time.0));
        let status = |pointer| status_field(moment.status, pointer).map(str::to_owned);
        Some(match name.to_lowercase().as_str() {
            "podname" => pod_name.to_owned(),
            "poduid" => pod?.uid.clone(),
            "namespace" => self.namespace().to_owned(),
            "containername" => self.primary.clone(),
            "containerid" => {
                pod?.containers.iter().find(|it| it.name == self.primary)?.id.rsplit("://").next()?.to_owned()
            }
            "podrfc3339starttime" => format!("{start:.0}"),
            "podrfc3339finishtime" => format!("{end:.0}"),
            "podunixstarttime" => start.as_second().to_string(),
            "podunixfinishtime" => end.as_second().to_string(),
            "daskschedulername" => {
                self.pods().find(|pod| pod.key.name.contains("-scheduler-"))?.key.name.to_string()
            }
            "rayclustername" => status("/rayClusterName")?,
            "rayjobid" => status("/jobId")?,
            _ => variable_of_the_task(self.task, record.attempt, name)?,
        })
    }
}

/// `uri` with the variables that are known before the attempt has a Pod.
pub fn filled_for_the_task(uri: &str, task: &FlyteTask, attempt: i32) -> String {
    filled(uri, |name| variable_of_the_task(task, attempt, name))
}

fn filled(uri: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let Ok(uri) = fill(uri, |name| Ok::<_, Infallible>(value_of(name).filter(|value| !value.is_empty())));
    uri
}

fn unfilled(template: &LinkTemplate, label: &str) -> Vec<TaskLog> {
    let link = TaskLog {
        name: format!("{}{label}", template.display_name),
        message_format: MessageFormat::from_str_name(&template.message_format.to_uppercase())
            .unwrap_or_default()
            .into(),
        link_type: LinkType::from_str_name(&template.link_type.to_uppercase()).unwrap_or_default().into(),
        show_while_pending: template.show_while_pending,
        hide_once_finished: template.hide_once_finished,
        ..TaskLog::default()
    };
    template.template_uris.iter().map(|uri| TaskLog { uri: uri.clone(), ..link.clone() }).collect()
}

fn variable_of_the_task(task: &FlyteTask, attempt: i32, name: &str) -> Option<String> {
    if let Some((_, key)) =
        name.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("taskConfig"))
    {
        return task.template.config.get(key).cloned();
    }
    let id = task.template.id.as_ref();
    Some(match name.to_lowercase().as_str() {
        "namespace" => task.subject.namespace.clone(),
        "taskid" => id?.name.clone(),
        "taskversion" => id?.version.clone(),
        "taskorg" => id?.org.clone(),
        "taskproject" => id?.project.clone(),
        "taskdomain" => id?.domain.clone(),
        "taskretryattempt" => attempt.saturating_sub(1).to_string(),
        "nodeid" | "generatedname" => task.generated_name(attempt),
        "runname" | "executionname" => task.names.run.clone(),
        "actionname" => task.names.action.clone(),
        "executionproject" => task.names.project.clone(),
        "executiondomain" => task.names.domain.clone(),
        _ => return None,
    })
}
