//! Reports on a run's object. One function explains every Pod, be it a workload or a member of one.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{
    ApiError, Cause, Fault, Observed, Report, Stage, State, classify,
    members::{Member, Parent, combine},
};

use super::{
    driver::{Found, UNWATCHED_TRUST},
    drivers::Drivers,
    entry::View,
    members::Members,
};
use crate::{RunContext, Work, fault, kind::EventSource, pod::PodView, resource::ObjectView};

pub async fn object(drivers: &Drivers, context: RunContext<'_>, found: &Found) -> Result<Observed, Fault> {
    let mut observer = Observer { drivers, context, key: &found.key, recheck_after: found.recheck_after };
    let uid = &found.entry.ownership.uid;
    let mut observed = match &found.entry.view {
        View::Pod(pod) => observer.pod(pod, uid).await?,
        View::Object(object) => observer.parent(object, uid).await?,
        View::Unused => {
            return Err(Fault::system(
                Cause::NAME_TAKEN,
                format!("{} has another controller now", found.key.name),
            ));
        }
    };
    (observed.uid, observed.report.recheck_after) = (Some(uid.clone()), observer.recheck_after);
    Ok(observed)
}

/// A workload whose object is gone has not stopped while any of its Pods can still run.
pub fn remaining_pods(drivers: &Drivers, RunContext { task, run, .. }: RunContext<'_>) -> Option<Observed> {
    if run.stage == Stage::Unlaunched || !matches!(task.work, Work::Resource(_)) {
        return None;
    }
    let members = Members::cached(drivers, &task.key(), &run.name, &task.subject.uid);
    let message = format!("{} no longer exists", run.name);
    (!members.all_stopped())
        .then(|| Report::new(State::Lost { at: None, cause: Cause::DELETED, message }).into())
}

struct Observer<'a> {
    drivers: &'a Drivers,
    context: RunContext<'a>,
    key: &'a Key,
    recheck_after: Option<Duration>,
}

impl Observer<'_> {
    async fn pod(&mut self, pod: &PodView, uid: &str) -> Result<Observed, Fault> {
        let (state, stopped) = (self.pod_state(pod, uid).await, self.has_stopped(pod).await?);
        Ok(Report {
            state,
            stopped,
            winding_down: pod.stopped || pod.stops_by.is_some(),
            recheck_after: None,
        }
        .into())
    }

    async fn parent(&mut self, object: &ObjectView, uid: &str) -> Result<Observed, Fault> {
        let RunContext { task, run, record } = self.context;
        let mut pods = Members::of(self.drivers, &task.key(), &run.name, object);
        if let Some(action_uid) = &object.members_uid {
            // The object and its Pods arrive on separate watches. Before an end or a stop is recorded,
            // a live list makes sure that the cache of Pods is not behind.
            let claim =
                (matches!(object.state, State::Ended { .. }), object.creates_no_pods && pods.all_stopped());
            if claim != (false, false) && object.memory.lock().confirmed != claim {
                let listed = Members::listed(self.drivers, self.key, action_uid).await?;
                if listed.all_stopped() == pods.all_stopped() {
                    object.memory.lock().confirmed = claim;
                }
                pods = listed;
            } else if !self.drivers.pods.cache.is_current(&self.key.namespace) {
                pods = Members::listed(self.drivers, self.key, action_uid).await?;
                self.recheck_within(UNWATCHED_TRUST);
            }
        }
        let members = self.describe(&pods, object).await?;
        let mut parent = Parent {
            state: object.state.clone(),
            creates_no_pods: object.creates_no_pods,
            has_visible_pods: object.members_uid.is_some(),
            refusal: None,
        };
        let may_lack_pods = parent.may_lack_pods(&members)
            && (parent.has_visible_pods || !object.reports_live_pods)
            && !matches!(run.stage, Stage::Stopping { .. });
        let probe = object.memory.lock().refusal_probe(may_lack_pods, pods.newest());
        if let Some((probe, newest_pod)) = probe {
            let latest =
                probe.latest(&self.drivers.client, &self.key.namespace, uid, &object.refusal_events).await;
            self.recheck_within(probe.next_in());
            // A refusal is over once a Pod has been created after it.
            let current = latest
                .filter(|(at, _)| *at >= object.created_at && newest_pod.is_none_or(|created| *at > created));
            parent.refusal = current.map(|(_, message)| {
                classify(&ApiError::from_message(&message), &self.drivers.client.shared.rules)
            });
        }
        let (history, now) = (&mut object.memory.lock().history, Timestamp::now());
        history.has_run |= record.is_some_and(|record| record.pods_started);
        history.add(&members, now);
        let mut observed = combine(&parent, &members, history, now);
        // A Pod on a dead node is never deleted, so a foreground delete of its parent never ends.
        observed.report.stopped |= run.stage == Stage::Stopping { overdue: true }
            && object.is_deleted_by_us
            && !members.is_empty()
            && members.iter().all(|member| member.stopped);
        Ok(observed)
    }

    async fn describe(&mut self, pods: &Members, object: &ObjectView) -> Result<Vec<Member>, Fault> {
        let (growth, mut members, mut has_probed) =
            (self.context.task.memory_growth.as_ref(), Vec::new(), false);
        for (name, uid, pod) in pods.iter() {
            // The members of a workload mostly share their volumes, so the Events of one are enough.
            let state = if has_probed { pod.state(growth) } else { self.pod_state(pod, uid).await };
            has_probed |= pod.mounts.is_some();
            members.push(Member {
                name: name.to_owned(),
                state,
                stopped: self.has_stopped(pod).await?,
                has_run: pod.has_run,
                is_primary: object.primary_pod.as_deref() == Some(name),
                last_crash: pod.last_crash(growth),
            });
        }
        Ok(members)
    }

    /// The Pod's state, or in its place a failed mount, which only its Events show.
    async fn pod_state(&mut self, pod: &PodView, uid: &str) -> State {
        let state = pod.state(self.context.task.memory_growth.as_ref());
        let Some(probe) = pod.mounts.as_ref().filter(|_| self.context.run.stage == Stage::Launched) else {
            return state;
        };
        let latest = probe
            .latest(&self.drivers.client, &self.key.namespace, uid, &EventSource::own("FailedMount"))
            .await;
        self.recheck_within(probe.next_in());
        let Some((_, message)) = latest else { return state };
        // Any other volume, such as a disk that is still attaching, has until queueTimeout.
        let is_missing =
            [": secret \"", ": configmap \"", "non-existent "].iter().any(|sign| message.contains(sign));
        let grace = if is_missing { self.drivers.grace.missing_config } else { Duration::MAX };
        State::Blocked { cause: Cause::FAILED_MOUNT, message, grace, retryable: false }
    }

    /// When a stop is overdue, a Pod also counts as stopped if its node is gone or out of service.
    async fn has_stopped(&self, pod: &PodView) -> Result<bool, Fault> {
        let is_overdue = self.context.run.stage == Stage::Stopping { overdue: true };
        let Some(node) = pod.node.as_ref().filter(|_| is_overdue && !pod.stopped) else {
            return Ok(pod.stopped);
        };
        let nodes = Collection::of::<Node>(self.drivers.client.client.clone());
        let Some(node) = nodes.get(&Key::new("", node)).await.map_err(|error| fault(&error))? else {
            return Ok(true);
        };
        let taints = node.parse::<Node>().ok().and_then(|node| node.spec?.taints).unwrap_or_default();
        Ok(taints.iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service"))
    }

    fn recheck_within(&mut self, pause: Duration) {
        self.recheck_after = self.recheck_after.into_iter().chain([pause]).min();
    }
}
