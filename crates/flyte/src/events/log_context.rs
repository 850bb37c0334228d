//! Which Pods and containers have an attempt's logs.

use taskaction_api::{AttemptRecord, Timestamp};
use taskaction_lifecycle::{Container, Pod, Workload};

use crate::{
    messages::{
        core::{ContainerContext, LogContext, PodLogContext, container_context::ProcessContext},
        timestamp,
    },
    pod::{Draft, is_debuggable},
    runner::{RoutedTask, Runner},
    task::FlyteTask,
};

/// An event must stay small, however many workers a task has.
pub const MOST_PODS: usize = 64;

/// The Pod that has the task's own log.
pub struct TaskPod<'a> {
    pub(super) task: &'a FlyteTask,
    pub(super) runner: Runner,
    pub(super) record: &'a AttemptRecord,
    /// These two are absent once they have been deleted.
    pub(super) workload: Option<&'a Workload>,
    pub(super) live: Option<&'a Pod>,
    /// The other Pods of an engine's workload that have a log.
    pub(super) others: Vec<&'a Pod>,
    pub(super) primary: String,
    pub(super) debuggable: bool,
}

impl<'a> TaskPod<'a> {
    /// `None` for a task that has no Pod, or none yet.
    pub fn of(
        RoutedTask { task, runner }: &'a RoutedTask,
        record: &'a AttemptRecord,
        workloads: &'a [Workload],
    ) -> Option<Self> {
        let draft = Draft::new(task, record.attempt).ok()?;
        let workload = workloads
            .iter()
            .find(|it| it.run.name == record.workload && it.belongs_to(&task.action));
        let mut primary = draft.primary.clone();
        let mut others = Vec::new();
        let live = match runner {
            Runner::Sleep | Runner::Connector => return None,
            Runner::Pod => workload.and_then(|workload| workload.pods.first()),
            Runner::Engine(engine) => {
                others.extend(&workload?.pods);
                let mains = others.iter().filter(|pod| {
                    pod.key
                        .name
                        .strip_prefix(&record.workload)
                        .is_some_and(engine.is_main_pod)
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
            runner: *runner,
            record,
            workload,
            live,
            others,
            primary,
            debuggable: is_debuggable(task, record.attempt, draft),
        })
    }

    pub(super) fn name(&self) -> String {
        self.live
            .map_or(self.record.workload.clone(), |pod| pod.key.name.to_string())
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
        let listed = |containers: &[Container], is_init: bool| {
            let containers = containers.iter().filter(|container| container.is_init == is_init);
            containers
                .map(|it| describe(&it.name, it.started_at, it.finished_at))
                .collect::<Vec<_>>()
        };
        let mut pod = PodLogContext {
            namespace: self.namespace().to_owned(),
            pod_name: self.name(),
            containers: listed(self.containers(), false),
            init_containers: listed(self.containers(), true),
            primary_container_name: self.primary.clone(),
        };
        if pod.containers.is_empty() {
            let [start, end] = [&self.record.started_at, &self.record.finished_at]
                .map(|time| time.as_ref().map(|time| time.0));
            pod.containers.push(describe(&self.primary, start, end));
        }
        let others = self.others.iter().map(|other| {
            let containers = listed(&other.containers, false);
            let first = containers.first().map(|it| it.container_name.clone());
            PodLogContext {
                namespace: pod.namespace.clone(),
                pod_name: other.key.name.to_string(),
                primary_container_name: first.unwrap_or_default(),
                containers,
                init_containers: Vec::new(),
            }
        });
        Some(LogContext {
            pods: [pod.clone()].into_iter().chain(others).collect(),
            primary_pod_name: self.name(),
        })
    }

    pub(super) fn namespace(&self) -> &str {
        self.live
            .map_or(&self.task.action.namespace, |pod| &pod.key.namespace)
    }

    pub(super) fn containers(&self) -> &[Container] {
        self.live.map_or(&[], |pod| &pod.containers)
    }
}
