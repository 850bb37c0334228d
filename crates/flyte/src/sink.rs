//! Sends the events of an action, labels and releases it when it has finished, and later deletes it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskaction_api::{Key, TaskActionSpec, Timestamp};
use taskaction_lifecycle::{Action, after};
use taskaction_plugin::Waker;
use taskaction_sinks::{FollowUp, Notice, Sink};

use crate::{
    FlyteTranslator,
    action::Names,
    events::{Source, outbox::Outbox},
};

/// Keeps an action until Flyte has heard of its end. Flyte's executor uses the same one.
pub const FINALIZER: &str = "flyte.org/plugin-finalizer";

const TERMINATED_LABEL: &str = "flyte.org/termination-status";
const COMPLETED_LABEL: &str = "flyte.org/completed-time";
/// The actions service sets it once its database has the action's end.
const RECORDED_LABEL: &str = "flyte.org/terminal-status-recorded";

/// Flyte gets this long to record an end. If the action were deleted before, it would count as aborted.
const TIME_TO_RECORD: Duration = Duration::from_mins(1);

pub struct EventSink {
    pub(crate) flyte: Arc<FlyteTranslator>,
    outbox: Option<Arc<Outbox>>,
    /// The UIDs of the actions that the cache or the outbox may be keeping something for.
    active: Arc<Mutex<HashMap<Key, String>>>,
}

impl EventSink {
    pub(crate) fn start(flyte: Arc<FlyteTranslator>, wake: Waker, earlier: Option<&Self>) -> Self {
        let url = &flyte.settings.events_url;
        let outbox = match earlier.filter(|it| it.flyte.settings.events_url == *url) {
            Some(earlier) => earlier.outbox.clone(),
            None => url.as_deref().map(|url| Arc::new(Outbox::start(url, wake))),
        };
        Self {
            flyte,
            outbox,
            active: earlier.map(|it| it.active.clone()).unwrap_or_default(),
        }
    }

    fn serves(&self, action: &Action) -> bool {
        action.is_translated && self.flyte.check_namespace(action).is_ok()
    }

    /// Queues the events that follow from the status, and returns whether Flyte has them all.
    fn send_events(
        &self,
        Notice {
            action,
            spec,
            status,
            workloads,
            now,
        }: Notice<'_>,
        is_deleted: bool,
    ) -> bool {
        let replaced = self.active.lock().insert(action.key(), action.uid.clone());
        replaced
            .filter(|earlier| *earlier != action.uid)
            .inspect(|earlier| self.drop_state(earlier));
        let Some(spec) = spec else { return false };
        let Some(outbox) = self.outbox.as_ref().filter(|_| spec.task_template.is_some()) else {
            return true;
        };
        if status.conditions.is_empty() && !is_deleted {
            return true;
        }
        let task = self.flyte.task(action, spec, status).ok();
        let source = Source {
            names: Names::of(spec),
            cluster: &self.flyte.settings.files.executor.cluster,
            task: task.as_ref(),
            status,
            workloads,
            connectors: self.flyte.connectors.as_deref(),
            now,
        };
        outbox.post(action.key(), &action.uid, source.events(is_deleted))
    }

    fn drop_state(&self, uid: &str) {
        self.flyte.cache.as_ref().inspect(|cache| cache.end(uid));
        self.outbox.as_ref().inspect(|outbox| outbox.forget(uid));
    }
}

impl Sink for EventSink {
    fn finalizer(&self) -> &'static str {
        FINALIZER
    }

    fn needs_finalizer(&self, action: &Action, spec: &TaskActionSpec) -> bool {
        self.outbox.is_some() && spec.task_template.is_some() && self.serves(action)
    }

    fn needs_spec(&self, action: &Action) -> bool {
        self.serves(action) && !action.labels.contains_key(TERMINATED_LABEL)
    }

    fn announce_end(&self, notice: Notice<'_>) -> bool {
        // Flyte must hear why its own action was refused, even where we run none.
        let is_flytes_own = notice.action.is_translated
            && self.flyte.settings.flytes_namespace() == Some(&notice.action.namespace);
        !(self.serves(notice.action) || is_flytes_own) || self.send_events(notice, false)
    }

    fn follow_up(&self, notice: Notice<'_>, deletion_deadline: Option<Timestamp>) -> FollowUp {
        let Notice {
            action, status, now, ..
        } = notice;
        let has_label = |label: &str| action.labels.contains_key(label);
        let release = FollowUp {
            release: true,
            ..FollowUp::default()
        };
        if !self.serves(action) {
            return release;
        }
        if let Some(finished_at) = status.finished_at().filter(|_| has_label(TERMINATED_LABEL)) {
            self.forget(&action.key());
            let floor = if has_label(RECORDED_LABEL) {
                Duration::ZERO
            } else {
                TIME_TO_RECORD
            };
            let keep = self
                .flyte
                .settings
                .keep_finished
                .filter(|_| deletion_deadline.is_none());
            let due = keep.map(|keep| after(finished_at, keep.max(floor)));
            let delete = due.is_some_and(|due| due <= now);
            return FollowUp {
                delete,
                wake_at: due.filter(|_| !delete),
                ..release
            };
        }
        if let Some(cache) = self
            .flyte
            .cache
            .as_ref()
            .filter(|_| status.is_final() || deletion_deadline.is_some())
        {
            cache.end(&action.uid);
        }
        let delivered = self.send_events(notice, deletion_deadline.is_some());
        match (deletion_deadline, status.finished_at()) {
            (Some(deadline), _) if delivered || deadline <= now => release,
            (Some(deadline), _) => FollowUp {
                wake_at: Some(deadline),
                ..FollowUp::default()
            },
            (None, Some(finished_at)) if delivered => {
                let completed = finished_at.strftime("%Y-%m-%d.%H-%M").to_string();
                let labels = vec![
                    (TERMINATED_LABEL, Some("terminated".to_owned())),
                    (COMPLETED_LABEL, Some(completed)),
                ];
                FollowUp {
                    labels,
                    wake_at: Some(now),
                    ..release
                }
            }
            (None, finished_at) => {
                // A child copies its parent's labels. If the parent had ended, Flyte would ignore the child.
                let inherited = [TERMINATED_LABEL, COMPLETED_LABEL, RECORDED_LABEL]
                    .into_iter()
                    .filter(|label| finished_at.is_none() && has_label(label));
                // The outbox may have been full, and then it will not wake the action.
                let wake_at = (!delivered).then(|| after(now, Duration::from_mins(1)));
                FollowUp {
                    labels: inherited.map(|label| (label, None)).collect(),
                    wake_at,
                    ..FollowUp::default()
                }
            }
        }
    }

    fn forget(&self, action: &Key) {
        self.flyte.other_executor.forget(action);
        self.flyte
            .connectors
            .as_ref()
            .inspect(|connectors| connectors.polls.forget(action));
        self.active
            .lock()
            .remove(action)
            .inspect(|uid| self.drop_state(uid));
    }
}
