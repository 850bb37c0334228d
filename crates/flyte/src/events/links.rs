//! The links that Flyte shows beside an attempt.

use taskaction_api::Timestamp;
use taskaction_lifecycle::Pod;

use super::log_context::TaskPod;
use crate::{
    engine::{LinkSet, LinkSources, status_field},
    messages::core::{
        TaskLog,
        task_log::{LinkType, MessageFormat},
    },
    runner::Runner,
    settings::LinkTemplate,
    task_links::{filled, variable_of_the_task},
};

impl TaskPod<'_> {
    pub fn links(&self, now: Timestamp) -> Vec<TaskLog> {
        let plugins = &self.task.settings.files.plugins;
        let main_pod = self.name();
        let of_the_main_pod = |templates| LinkSet {
            templates,
            pod: main_pod.clone(),
            label: String::new(),
        };
        let (logs, mut sets) = if let Runner::Engine(engine) = self.runner {
            let sources = LinkSources {
                plugins,
                workload: &self.record.workload,
                main_pod: &main_pod,
                pods: self.pods().map(|pod| pod.key.name.as_str()).collect(),
                status: self.status_fields(),
                has_ended: self.record.finished_at.is_some(),
            };
            ((engine.logs)(plugins), (engine.links)(&sources))
        } else {
            (&plugins.logs, vec![of_the_main_pod(plugins.logs.templates())])
        };
        let asked = self
            .task
            .template
            .config
            .get("link_type")
            .map_or("", String::as_str)
            .split(',')
            .map(str::trim);
        let dynamic = asked
            .chain(self.debuggable.then_some("vscode"))
            .filter_map(|key| {
                let template = logs.dynamic_log_links.get(key)?.clone();
                Some(if key == "vscode" {
                    LinkTemplate {
                        link_type: "ide".to_owned(),
                        ..template
                    }
                } else {
                    template
                })
            });
        sets.push(of_the_main_pod(dynamic.collect()));

        let own = self.task.options.log_links.iter();
        let own = own.map(|link| {
            (
                TaskLog {
                    link_type: LinkType::Dashboard.into(),
                    ..link.clone()
                },
                main_pod.as_str(),
            )
        });
        let configured = sets.iter().flat_map(|set| {
            set.templates
                .iter()
                .flat_map(|template| unfilled(template, &set.label))
                .map(|link| (link, set.pod.as_str()))
        });
        let finish = |(link, pod): (TaskLog, &str)| TaskLog {
            uri: filled(&link.uri, |name| self.variable(name, pod, now)),
            ready: link.link_type() != LinkType::Ide
                || self
                    .workload
                    .is_some_and(|it| it.pods.iter().any(|pod| pod.is_ready)),
            ..link
        };
        own.chain(configured).map(finish).collect()
    }

    fn status_fields(&self) -> &[(&'static str, String)] {
        self.workload.map_or(&[], |workload| &workload.status_fields)
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.live.into_iter().chain(self.others.iter().copied())
    }

    fn variable(&self, name: &str, pod_name: &str, now: Timestamp) -> Option<String> {
        let record = self.record;
        let pod = self.pods().find(|pod| pod.key.name == pod_name);
        let [start, end] =
            [&record.launched_at, &record.finished_at].map(|time| time.as_ref().map_or(now, |time| time.0));
        let status = |pointer| status_field(self.status_fields(), pointer).map(str::to_owned);
        Some(match name.to_lowercase().as_str() {
            "podname" => pod_name.to_owned(),
            "poduid" => pod?.uid.clone(),
            "namespace" => self.namespace().to_owned(),
            "containername" => self.primary.clone(),
            "containerid" => pod?
                .containers
                .iter()
                .find(|it| it.name == self.primary)?
                .id
                .rsplit("://")
                .next()?
                .to_owned(),
            "podrfc3339starttime" => format!("{start:.0}"),
            "podrfc3339finishtime" => format!("{end:.0}"),
            "podunixstarttime" => start.as_second().to_string(),
            "podunixfinishtime" => end.as_second().to_string(),
            "daskschedulername" => self
                .pods()
                .find(|pod| pod.key.name.contains("-scheduler-"))?
                .key
                .name
                .to_string(),
            "rayclustername" => status("/rayClusterName")?,
            "rayjobid" => status("/jobId")?,
            _ => variable_of_the_task(self.task, record.attempt, name)?,
        })
    }
}

fn unfilled(template: &LinkTemplate, label: &str) -> Vec<TaskLog> {
    let link = TaskLog {
        name: format!("{}{label}", template.display_name),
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
    template
        .template_uris
        .iter()
        .map(|uri| TaskLog {
            uri: uri.clone(),
            ..link.clone()
        })
        .collect()
}
