//! Reports on a run's object. One function explains every Pod, be it a workload or a member of one.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{
    Action, ApiError, Cause, Fault, Report, Run, Stage, State, after, classify,
    members::{Member, Parent, combine},
};
use taskaction_plugin::{Task, Work, fault};

use super::{
    driver::{Found, UNWATCHED_TRUST},
    drivers::Drivers,
    entry::View,
    members::Members,
};
use crate::{
    events::{EventQuery, EventSummary},
    object::ObjectView,
    pod::{PodView, silent_kill, starting},
};

/// How old a list of Events may be when a grace period ends on its evidence.
const FRESH_EVENTS: Duration = Duration::from_secs(1);

pub async fn object(drivers: &Drivers, action: &Action, run: &Run, found: &Found) -> Result<Report, Fault> {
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
        View::Object(object) => observer.parent(object, uid).await?,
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
    (!members.all_stopped()).then(|| {
        Report::new(State::Lost {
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
        let suspects = &pod.details().may_have_been_killed;
        if matches!(state, State::Ended { .. })
            && !suspects.is_empty()
            && !matches!(self.run.stage, Stage::Stopping { .. })
        {
            match self.events_about(uid).list().await.map_err(|error| fault(&error)) {
                Ok(events) => state = silent_kill::apply(pod.state(None), suspects, &events),
                // Without the permission, the exit code is all that can be known.
                Err(refusal) if refusal.cause == Cause::RBAC => {
                    tracing::warn!(error = refusal.message, "cannot list Events");
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(Report {
            stopped: self.has_stopped(pod).await?,
            winding_down: pod.stopped || pod.stops_by.is_some(),
            awaits_all_containers: pod.awaits_all_containers,
            start_step,
            obstacle: pod.details().obstacle.clone(),
            result: pod.details().result.clone(),
            ..Report::new(state)
        })
    }

    async fn parent(&mut self, object: &ObjectView, uid: &str) -> Result<Report, Fault> {
        let run = self.run;
        object.evaluated().await;
        let state = object.state();
        let creates_no_pods = object.creates_no_pods();
        let mut pods = Members::of(self.drivers, &self.action.key(), &run.name, object);
        if let Some(action_uid) = &object.members_uid {
            // The object and its Pods arrive on separate watches. Before an end or a stop is recorded,
            // a live list makes sure that the cache of Pods is not behind.
            let claim = (
                matches!(state, State::Ended { .. }),
                creates_no_pods && pods.all_stopped(),
            );
            if claim != (false, false) && object.memory.lock().confirmed != claim {
                let listed = Members::listed(self.drivers, self.key, action_uid)
                    .await?
                    .without_copies(object);
                if listed.all_stopped() == pods.all_stopped() {
                    object.memory.lock().confirmed = claim;
                }
                pods = listed;
            } else if !self.drivers.pods.cache.is_current(&self.key.namespace) {
                pods = Members::listed(self.drivers, self.key, action_uid)
                    .await?
                    .without_copies(object);
                self.recheck_within(UNWATCHED_TRUST);
            }
        }
        let members = self.describe(&pods, object).await?;
        let mut parent = Parent {
            state,
            creates_no_pods,
            has_visible_pods: object.members_uid.is_some(),
            refusal: object
                .refusal
                .as_ref()
                .map(|error| classify(error, &self.drivers.client.shared.rules)),
            failed_pods: object.failed_pods,
        };
        let may_lack_pods = parent.may_lack_pods(&members)
            && (parent.has_visible_pods || object.live_pods.unwrap_or(0) == 0)
            && !matches!(run.stage, Stage::Stopping { .. });
        let probe = object.memory.lock().refusal_probe(may_lack_pods, pods.newest());
        if let Some((probe, newest_pod)) = probe {
            let source = &object.refusal_events;
            let query = EventQuery {
                selector: source.selector(uid),
                ..self.events_about(uid)
            };
            let latest = probe.latest(&query, |event| source.covers(&event.object)).await;
            self.recheck_within(probe.next_in());
            // A refusal is over once a Pod has been created after it.
            let current = latest.filter(|event| {
                event.at >= object.created_at && newest_pod.is_none_or(|created| event.at > created)
            });
            parent.refusal = current
                .map(|event| {
                    classify(
                        &ApiError::from_message(&event.message),
                        &self.drivers.client.shared.rules,
                    )
                })
                .or(parent.refusal.take());
        }
        let history = &mut object.memory.lock().history;
        let now = Timestamp::now();
        history.has_run |= run.pods_started;
        history.add(&members, now);
        let mut report = combine(&parent, &members, history, now);
        // A Pod on a dead node is never deleted, so a foreground delete of its parent never ends.
        report.stopped |= run.stage == Stage::Stopping { overdue: true }
            && object.is_deleted_by_us
            && !members.is_empty()
            && members.iter().all(|member| member.stopped);
        Ok(report)
    }

    async fn describe(&mut self, pods: &Members, object: &ObjectView) -> Result<Vec<Member>, Fault> {
        // The members of a workload mostly share their volumes and images, so the Events of one stand for all.
        let event = match pods.iter().find(|(.., pod)| pod.start_events.is_some()) {
            Some((_, uid, pod)) => self.start_event(pod, uid).await,
            None => None,
        };
        let mut members = Vec::new();
        for (name, _, pod) in pods.iter() {
            let (state, start_step) = self.progress(
                pod,
                event
                    .as_ref()
                    .filter(|it| it.object == name || it.reason == "Pulling"),
            );
            members.push(Member {
                name: name.to_owned(),
                state,
                stopped: self.has_stopped(pod).await?,
                has_run: pod.has_run,
                looks_successful: pod.looks_successful,
                start_step,
                is_primary: object.primary_pod.as_deref() == Some(name),
                last_crash: pod.last_crash(self.action.memory_growth.as_ref()),
                result: pod.details().result.clone(),
            });
        }
        Ok(members)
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
        let causes_from_events = [Cause::FailedMount, Cause::PodSetup, Cause::PullingImage];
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
