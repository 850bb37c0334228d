//! Acts on a stored status: sends its events, labels and releases a finished action, and later deletes it.

use std::time::Duration;

use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::after;
use taskaction_plugins::Workload;

use super::Flyte;
use crate::{FlyteAction, FollowUp, action::Names, events::Source};

/// Keeps an action until Flyte has heard of its end. Flyte's executor uses the same one.
pub const FINALIZER: &str = "flyte.org/plugin-finalizer";

const TERMINATED_LABEL: &str = "flyte.org/termination-status";
const COMPLETED_LABEL: &str = "flyte.org/completed-time";
/// The actions service sets it once its database has the action's end.
const RECORDED_LABEL: &str = "flyte.org/terminal-status-recorded";

/// Flyte gets this long to record an end. If the action were deleted before, it would count as aborted.
const TIME_TO_RECORD: Duration = Duration::from_mins(1);

impl Flyte {
    /// Whether [`FINALIZER`] must be on the action before Flyte hears that it has begun.
    pub fn needs_finalizer(&self, action: &FlyteAction<'_>) -> bool {
        self.outbox.is_some() && action.spec.task_template.is_some() && self.check_namespace(action).is_ok()
    }

    /// Tells Flyte's services of a stored status. An action that is being deleted has a `deletion_due`,
    /// after which it waits for them no longer.
    pub fn follow_up(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
        deletion_due: Option<Timestamp>,
        workloads: &[Workload],
        now: Timestamp,
    ) -> FollowUp {
        let (subject, labels) = (&action.subject, &action.metadata.labels);
        let key = Key::new(&subject.namespace, &subject.name);
        if self.check_namespace(action).is_err() {
            return FollowUp { release: true, ..FollowUp::default() };
        }
        if let Some(finished_at) = status.finished_at().filter(|_| labels.contains_key(TERMINATED_LABEL)) {
            self.forget(&key);
            let floor = if labels.contains_key(RECORDED_LABEL) { Duration::ZERO } else { TIME_TO_RECORD };
            let due = self
                .settings
                .keep_finished
                .map(|keep| after(finished_at, keep.max(floor)))
                .filter(|_| deletion_due.is_none());
            let delete = due.is_some_and(|due| due <= now);
            return FollowUp { release: true, delete, wake_at: due.filter(|_| !delete), labels: Vec::new() };
        }
        if let Some(cache) = self.cache.as_ref().filter(|_| status.is_final() || deletion_due.is_some()) {
            cache.end(&subject.uid);
        }
        let delivered = self.send_events(action, status, deletion_due.is_some(), workloads, now);
        match (deletion_due, status.finished_at()) {
            (Some(limit), _) if delivered || limit <= now => {
                FollowUp { release: true, ..FollowUp::default() }
            }
            (Some(limit), _) => FollowUp { wake_at: Some(limit), ..FollowUp::default() },
            (None, Some(finished_at)) if delivered => {
                let completed = finished_at.strftime("%Y-%m-%d.%H-%M").to_string();
                let labels = vec![(TERMINATED_LABEL, "terminated".to_owned()), (COMPLETED_LABEL, completed)];
                FollowUp { release: true, labels, delete: false, wake_at: Some(now) }
            }
            (None, finished_at) => {
                // A child copies its parent's labels. If the parent had ended, Flyte would ignore the child.
                let inherited = [TERMINATED_LABEL, COMPLETED_LABEL, RECORDED_LABEL]
                    .into_iter()
                    .filter(|label| finished_at.is_none() && labels.contains_key(*label));
                // The outbox may have been full, and then it will not wake the action.
                let wake_at = (!delivered).then(|| after(now, Duration::from_mins(1)));
                FollowUp {
                    labels: inherited.map(|label| (label, String::new())).collect(),
                    wake_at,
                    ..FollowUp::default()
                }
            }
        }
    }

    /// Queues the events that follow from `status`, and returns whether Flyte has them all.
    pub(super) fn send_events(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
        is_deleted: bool,
        workloads: &[Workload],
        now: Timestamp,
    ) -> bool {
        let (key, uid) = (Key::new(&action.subject.namespace, &action.subject.name), &action.subject.uid);
        let replaced = self.active.lock().insert(key.clone(), uid.clone()).filter(|earlier| earlier != uid);
        replaced.inspect(|earlier| self.drop_state(earlier));
        let Some(outbox) = self.outbox.as_ref().filter(|_| action.spec.task_template.is_some()) else {
            return true;
        };
        if status.conditions.is_empty() && !is_deleted {
            return true;
        }
        let pods = self.inner.get().map(|plugins| plugins.workloads(&key)).unwrap_or_default();
        let members: Vec<_> =
            pods.iter().flat_map(|(plugin, workload)| plugin.member_pods(workload)).collect();
        let status_fields: Vec<_> = pods
            .iter()
            .map(|(plugin, workload)| (workload.run.name.as_str(), plugin.status_fields(workload)))
            .collect();
        let task = self.decode(action).ok().map(|task| self.with_runner(task, status));
        let source = Source {
            names: Names::of(action.spec),
            cluster: &self.settings.files.executor.cluster,
            task: task.as_ref(),
            status,
            workloads,
            members: &members,
            status_fields: &status_fields,
            connectors: self.connectors.as_deref(),
            is_ready: pods.iter().any(|(plugin, workload)| {
                [workload].into_iter().chain(&members).any(|pod| plugin.is_ready(pod))
            }),
            now,
        };
        outbox.post(key, uid, source.events(is_deleted))
    }

    /// Drops what we keep in memory for the action of this name.
    pub fn forget(&self, action: &Key) {
        self.foreign_states.lock().remove(action);
        self.connectors.as_ref().inspect(|connectors| connectors.drop_state(action));
        self.active.lock().remove(action).inspect(|uid| self.drop_state(uid));
    }

    fn drop_state(&self, uid: &str) {
        self.cache.as_ref().inspect(|cache| cache.end(uid));
        self.outbox.as_ref().inspect(|outbox| outbox.forget(uid));
    }
}
