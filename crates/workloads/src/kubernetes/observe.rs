//! Reports on a run's object. One function explains every Pod, be it a workload or a member of one.

mod parent;

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{
    Action, Cause, Fault, Interruption, Report, Run, Stage, State, StopRequest, after,
};
use taskaction_plugin::{Task, Work, fault};

use super::{
    driver::{Driver, Found},
    drivers::Drivers,
    entry::View,
    members::Members,
};
use crate::{
    events::{EventQuery, EventSummary},
    pod::{PodView, silent_kill, starting},
};

/// How old a list of Events may be when a grace period ends on its evidence.
const FRESH_EVENTS: Duration = Duration::from_secs(1);

pub async fn object(
    drivers: &Drivers,
    driver: &Driver,
    action: &Action,
    run: &Run,
    found: &Found,
) -> Result<Report, Fault> {
    let mut observer = Observer {
        drivers,
        action,
        run,
        key: &found.key,
        recheck_after: found.recheck_after,
    };
    let uid = &found.entry.ownership.uid;
    let report = match &found.entry.view {
        View::Pod(pod) => observer.pod(pod, uid).await?,
        View::Object(object) => observer.parent(driver, object, uid).await?,
        View::Unused => {
            return Err(Fault::system(
                Cause::NameTaken,
                format!("{} has another controller now", found.key.name),
            ));
        }
    };
    Ok(Report {
        uid: Some(uid.clone()),
        recheck_after: observer.recheck_after,
        ..report
    })
}

/// A workload whose object is gone has not stopped while any of its Pods can still run.
pub fn remaining_pods(drivers: &Drivers, task: &Task, run: &Run) -> Option<Report> {
    if run.stage == Stage::Unlaunched || !matches!(task.work, Work::Resource(_)) {
        return None;
    }
    let members = Members::cached(drivers, &task.action.key(), &run.name, &task.action.uid);
    let message = format!("{} no longer exists", run.name);
    (!members.all_stopped()).then(|| Report {
        stop_request: StopRequest::Sent {
            grace_ends_at: members.grace_ends_at(Timestamp::now()),
        },
        ..Report::new(State::Lost {
            at: None,
            cause: Cause::Deleted,
            message,
        })
    })
}

struct Observer<'a> {
    drivers: &'a Drivers,
    action: &'a Action,
    run: &'a Run,
    key: &'a Key,
    recheck_after: Option<Duration>,
}

impl<'a> Observer<'a> {
    async fn pod(&mut self, pod: &PodView, uid: &str) -> Result<Report, Fault> {
        let event = self.start_event(pod, uid).await;
        let (mut state, start_step) = self.progress(pod, event.as_ref());
        let mut exited_unasked = pod.exited_unasked;
        if self.run.exited_before_delete
            && let Some(end) = pod.end_apart_from_the_delete(self.action.memory_growth.as_ref())
        {
            exited_unasked = matches!(end, State::Ended { .. });
            state = end;
        }
        // Only a delete can have been mistaken for a loss.
        let is_own_end = exited_unasked
            && self
                .run
                .interruption
                .is_some_and(|why| why == Interruption::OurStop || pod.is_deleting());
        let suspects = &pod.details().may_have_been_killed;
        let outcome_matters = is_own_end || !matches!(self.run.stage, Stage::Stopping { .. });
        if matches!(state, State::Ended { .. }) && !suspects.is_empty() && outcome_matters {
            let is_about_a_kill =
                |event: &EventSummary| silent_kill::REASONS.contains(&event.reason.as_str());
            state = silent_kill::apply(
                state,
                suspects,
                &self.events_about(uid).evidence(is_about_a_kill).await?,
            );
        }
        let may_prove_its_own_end = pod.awaits_final_phase
            && (self.run.interruption.is_some() || matches!(state, State::Lost { .. }))
            && self.run.stage != Stage::Stopping { overdue: true };
        Ok(Report {
            stopped: self.has_stopped(pod).await? && !may_prove_its_own_end,
            winding_down: pod.stopped || pod.stops_by.is_some(),
            stop_request: pod.stop_request(Timestamp::now()),
            is_own_end,
            exited_before_delete: pod.awaits_final_phase
                && pod.is_deleting()
                && (pod.has_exited_undisturbed || self.run.exited_before_delete),
            // Being bound is not worth a write of its own.
            node: pod
                .node
                .clone()
                .filter(|_| !matches!(state, State::Queued { .. })),
            awaits_all_containers: pod.awaits_all_containers,
            start_step,
            obstacle: pod.details().obstacle.clone(),
            result: pod.details().result.clone(),
            image: pod.image.clone(),
            requests: pod.requests,
            progress: pod.details().progress.clone(),
            ..Report::new(state)
        })
    }

    fn progress(&self, pod: &PodView, event: Option<&EventSummary>) -> starting::StateAndStep {
        pod.progress(
            self.action.memory_growth.as_ref(),
            event.filter(|_| pod.start_events.is_some()),
            self.drivers.grace,
        )
    }

    /// The latest Event about the start of a Pod that is slow to start.
    async fn start_event(&mut self, pod: &PodView, uid: &str) -> Option<EventSummary> {
        let probe = pod
            .start_events
            .as_ref()
            .filter(|_| self.run.stage == Stage::Launched)?;
        let query = self.events_about(uid);
        let waiting = self.run.waiting.as_ref();
        let is_wanted = |event: &EventSummary| starting::is_about_the_start(&event.reason);
        let grace_is_over = |state: &State| match (state, waiting) {
            (State::Blocked { cause, grace, .. }, Some(waiting)) => {
                waiting.cause == cause.name() && after(waiting.since.0, *grace) <= Timestamp::now()
            }
            _ => false,
        };
        // Status already explains a blocked Pod. Its Events matter only when it is about to be given up.
        let state = pod.state(None);
        if matches!(state, State::Blocked { .. }) && !grace_is_over(&state) {
            return None;
        }
        // After a restart we list at once, since forgetting the cause for a moment would restart its grace period.
        let causes_from_events = [
            Cause::FailedMount,
            Cause::FailedResourceClaim,
            Cause::PodSetup,
            Cause::PullingImage,
        ];
        if waiting.is_some_and(|waiting| {
            causes_from_events
                .iter()
                .any(|cause| cause.name() == waiting.cause)
        }) {
            probe.expire_after(Duration::MAX);
        }
        let mut latest = probe.latest(&query, is_wanted).await;
        if grace_is_over(&self.progress(pod, latest.as_ref()).0) {
            probe.expire_after(FRESH_EVENTS);
            latest = probe.latest(&query, is_wanted).await;
        }
        self.recheck_within(probe.next_in());
        latest
    }

    fn events_about(&self, uid: &str) -> EventQuery<'a> {
        EventQuery {
            client: &self.drivers.client,
            namespace: &self.key.namespace,
            selector: format!("involvedObject.uid={uid}"),
        }
    }

    /// When a stop is overdue, a Pod also counts as stopped if its node is gone or out of service.
    async fn has_stopped(&self, pod: &PodView) -> Result<bool, Fault> {
        let is_overdue = self.run.stage == Stage::Stopping { overdue: true };
        let Some(node) = pod.node.as_ref().filter(|_| is_overdue && !pod.stopped) else {
            return Ok(pod.stopped);
        };
        self.is_node_gone(node).await
    }

    /// Also if it is out of service.
    async fn is_node_gone(&self, node: &str) -> Result<bool, Fault> {
        let nodes = Collection::of::<Node>(self.drivers.client.client.clone());
        let Some(node) = nodes
            .get(&Key::new("", node))
            .await
            .map_err(|error| fault(&error))?
        else {
            return Ok(true);
        };
        let taints = node
            .parse::<Node>()
            .ok()
            .and_then(|node| node.spec?.taints)
            .unwrap_or_default();
        Ok(taints
            .iter()
            .any(|taint| taint.key == "node.kubernetes.io/out-of-service"))
    }

    fn recheck_within(&mut self, pause: Duration) {
        self.recheck_after = self.recheck_after.into_iter().chain([pause]).min();
    }
}
