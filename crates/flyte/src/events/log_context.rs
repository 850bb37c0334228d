//! Which Pods and containers have an attempt's logs.

use taskaction_api::{AttemptRecord, Timestamp};
use taskaction_plugins::{Container, Workload};

use crate::{
    messages::{
        core::{ContainerContext, LogContext, PodLogContext, container_context::ProcessContext},
        timestamp,
    },
    pod::{Draft, is_debuggable},
    task::{FlyteTask, Runner},
};

/// An event must stay small, however many workers a task has.
pub const MOST_PODS: usize = 64;

pub struct Pod<'a> {
    pub(super) task: &'a FlyteTask,
    pub(super) record: &'a AttemptRecord,
    /// Absent once it has been deleted.
    pub(super) live: Option<&'a Workload>,
    /// The other Pods of an engine's workload that have a log.
    pub(super) others: Vec<&'a Workload>,
    pub(super) primary: String,
    pub(super) debuggable: bool,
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
                let mains = others.iter().filter(|pod| {
                    pod.key.name.strip_prefix(&record.workload).is_some_and(engine.is_main_pod)
                });
                let main = *mains.min_by_key(|pod| pod.stopped)?;
                others.retain(|pod| {
                    pod.uid != main.uid && pod.containers.iter().any(|it| it.started_at.is_some())
                });
                others.truncate(MOST_PODS);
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

    pub(super) fn name(&self) -> String {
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
        let others = self.others.iter().map(|other| {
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

    pub(super) fn namespace(&self) -> &str {
        self.live.map_or(&self.task.subject.namespace, |pod| &pod.key.namespace)
    }

    pub(super) fn containers(&self) -> &[Container] {
        self.live.map_or(&[], |pod| &pod.containers)
    }
}
