//! Gathers what `lifecycle::members` needs to know of an object that has member Pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use taskaction_api::{Amounts, Timestamp};
use taskaction_lifecycle::{
    Cause, Fault, Interruption, Report, Stage, State, StopRequest, classify,
    members::{Member, Parent, Primary, Reading, combine},
};
use tokio::time::Instant;

use super::Observer;
use crate::{
    events::{EventQuery, EventSummary},
    kubernetes::{
        driver::{Driver, UNWATCHED_TRUST},
        members::Members,
        refusals::Search,
    },
    object::ObjectView,
    pod::silent_kill,
};

/// A shorter time with no Pod running is only the gap between two, and not worth a write.
const USUAL_GAP: Duration = Duration::from_secs(3);

/// The reasons of Events that tell of a Pod's loss, the weakest evidence first.
const LOSSES: [(&str, Cause); 4] = [
    ("Killing", Cause::Deleted),
    ("NodeNotReady", Cause::NodeFailure),
    ("TaintManagerEviction", Cause::NodeFailure),
    ("Preempted", Cause::Preempted),
];

impl<'a> Observer<'a> {
    pub(super) async fn parent(
        &mut self,
        driver: &Driver,
        object: &ObjectView,
        uid: &str,
    ) -> Result<Report, Fault> {
        object.evaluated().await;
        let pods = self.members(object).await?;
        let report = self.combine(driver, object, uid, &pods).await?;
        let ends_early = matches!(report.state, State::Lost { .. } | State::Ended { .. })
            && matches!(object.state(), State::Running { .. } | State::Queued { .. })
            && self.run.stage == Stage::Launched;
        if !ends_early {
            return Ok(report);
        }
        // A controller deletes Pods after an end, and the watch of Pods may show that before the other shows the end.
        let live = driver
            .read(self.key)
            .await?
            .filter(|live| live.ownership.uid == uid);
        let Some(live) = live.as_deref().and_then(|live| live.as_object()) else {
            return Ok(report);
        };
        live.evaluated().await;
        let pods = self.listed_members(live).await?;
        self.combine(driver, live, uid, &pods).await
    }

    async fn members(&mut self, object: &ObjectView) -> Result<Members, Fault> {
        let cached = Members::of(self.drivers, &self.action.key(), &self.run.name, object);
        // The object and its Pods arrive on separate watches. Before an end or a stop is recorded,
        // a live list makes sure that the cache of Pods is not behind.
        let claim = (
            matches!(object.state(), State::Ended { .. }),
            object.creates_no_pods() && cached.all_stopped(),
        );
        if claim != (false, false) && object.memory.lock().confirmed != claim {
            let listed = self.listed_members(object).await?;
            if listed.all_stopped() == cached.all_stopped() {
                object.memory.lock().confirmed = claim;
            }
            Ok(listed)
        } else if object.members_uid.is_none() || self.drivers.pods.cache.is_current(&self.key.namespace) {
            Ok(cached)
        } else {
            self.recheck_within(UNWATCHED_TRUST);
            self.listed_members(object).await
        }
    }

    async fn listed_members(&self, object: &ObjectView) -> Result<Members, Fault> {
        match &object.members_uid {
            Some(action_uid) => Ok(Members::listed(self.drivers, self.key, action_uid)
                .await?
                .without_copies(object)),
            None => Ok(Members::default()),
        }
    }

    async fn combine(
        &mut self,
        driver: &Driver,
        object: &ObjectView,
        uid: &str,
        pods: &Members,
    ) -> Result<Report, Fault> {
        let run = self.run;
        let is_stopping = matches!(run.stage, Stage::Stopping { .. });
        let mut members = self
            .describe(&pods.with_departed(self.drivers, &run.name, object), object)
            .await?;
        let successes = members.iter().filter(|member| member.has_succeeded());
        object
            .memory
            .lock()
            .succeeded
            .extend(successes.map(|member| member.uid.clone()));
        let mut parent = Parent {
            state: object.state(),
            creates_no_pods: object.creates_no_pods(),
            has_visible_pods: object.members_uid.is_some(),
            refusal: (object.refusal.as_ref())
                .map(|error| classify(error, &self.drivers.client.shared.rules)),
            reading: object.reading.clone(),
        };
        let may_lack_pods = parent.may_lack_pods(&members)
            && (parent.has_visible_pods || object.live_pods.unwrap_or(0) == 0)
            && !is_stopping;
        let search = Search {
            drivers: self.drivers,
            driver,
            key: self.key,
            uid,
            object,
            members: &members,
        };
        if let Some((refusal, next_in)) = search.run(may_lack_pods, pods.newest()).await {
            parent.refusal = refusal.or(parent.refusal.take());
            self.recheck_within(next_in);
        }
        if !parent.has_visible_pods {
            parent.reading = Reading::default();
        } else if parent.may_rest_on_a_missing_pod(&members) && run.interruption != Some(Interruption::Loss) {
            members.extend(self.vanished(object, &members).await?);
        }
        let now = Timestamp::now();
        if !is_stopping {
            members.extend(self.lost_with_their_nodes(&members, now).await?);
        }
        let mut report = combine(&parent, &members, run, now);
        report.recheck_after.inspect(|pause| self.recheck_within(*pause));
        report.is_idle = self.has_been_idle(object, report.is_idle);
        let views = || pods.iter().map(|(.., pod)| pod);
        let at_once = views().filter(|pod| !pod.stopped).map(|pod| pod.requests).sum();
        report.requests = views().fold(at_once, |most: Amounts, pod| most.with(pod.requests, i64::max));
        report.image = views()
            .min_by_key(|pod| pod.created_at)
            .and_then(|pod| pod.image.clone());
        report.can_suspend = object.can_suspend;
        report.is_own_end = run.interruption == Some(Interruption::OurStop) && object.is_unasked;
        report.stop_request = if object.is_unasked && !parent.creates_no_pods {
            StopRequest::NotSent
        } else {
            StopRequest::Sent {
                grace_ends_at: pods.grace_ends_at(now),
            }
        };
        // A Pod on a dead node is never deleted, so a foreground delete of its parent never ends.
        report.stopped |= run.stage == Stage::Stopping { overdue: true }
            && object.is_deleted_by_us
            && !members.is_empty()
            && members.iter().all(|member| member.stopped);
        Ok(report)
    }

    fn has_been_idle(&mut self, object: &ObjectView, is_idle: bool) -> bool {
        let since = &mut object.memory.lock().idle_since;
        *since = (is_idle && self.run.started_at.is_some()).then(|| since.unwrap_or_else(Instant::now));
        let Some(time_left) = since.map(|since| USUAL_GAP.saturating_sub(since.elapsed())) else {
            return false;
        };
        if !time_left.is_zero() {
            self.recheck_within(time_left);
        }
        time_left.is_zero() || self.run.is_idle
    }

    async fn describe(&mut self, pods: &Members, object: &ObjectView) -> Result<Vec<Member>, Fault> {
        // The members of a workload mostly share their volumes and images, so the Events of one stand for all.
        let event = match pods.iter().find(|(.., pod)| pod.start_events.is_some()) {
            Some((_, uid, pod)) => self.start_event(pod, uid).await,
            None => None,
        };
        self.check_for_silent_kills(pods, object).await?;
        let mut members = Vec::new();
        for (name, uid, pod) in pods.iter() {
            let event = event
                .as_ref()
                .filter(|it| it.object == name || it.reason == "Pulling");
            let (state, start_step) = self.progress(pod, event);
            let state = object.memory.lock().checked.get(uid).cloned().unwrap_or(state);
            members.push(Member {
                uid: uid.to_owned(),
                node: pod.node.clone(),
                created_at: pod.created_at,
                stopped: self.has_stopped(pod).await?,
                has_run: pod.has_run,
                looks_successful: pod.looks_successful,
                is_out_of_reach: pod.is_out_of_reach,
                is_stranded: pod.is_stranded,
                is_deleting: pod.is_deleting(),
                start_step,
                primary: role_of(name, object),
                last_crash: pod.last_crash(self.action.memory_growth.as_ref()),
                result: pod.details().result.clone(),
                ..Member::new(name, state)
            });
        }
        Ok(members)
    }

    /// One list serves all the members that have exited since the last.
    async fn check_for_silent_kills(&self, pods: &Members, object: &ObjectView) -> Result<(), Fault> {
        let unchecked: BTreeMap<_, _> = pods
            .iter()
            .filter(|(.., pod)| {
                !pod.details().may_have_been_killed.is_empty()
                    && matches!(pod.state(None), State::Ended { .. })
            })
            .filter(|(_, uid, _)| !object.memory.lock().checked.contains_key(*uid))
            .map(|(_, uid, pod)| (uid, pod))
            .collect();
        if unchecked.is_empty() {
            return Ok(());
        }
        let is_wanted = |event: &EventSummary| {
            silent_kill::REASONS.contains(&event.reason.as_str())
                && unchecked.contains_key(event.object_uid.as_str())
        };
        let events = self.events_about_pods().evidence(is_wanted).await?;
        for (uid, pod) in &unchecked {
            let own: Vec<_> = events
                .iter()
                .filter(|event| event.object_uid == *uid)
                .cloned()
                .collect();
            let state = silent_kill::apply(pod.state(None), &pod.details().may_have_been_killed, &own);
            object.memory.lock().checked.insert((*uid).to_owned(), state);
        }
        Ok(())
    }

    /// Members that were lost and removed before we saw their end. Only their Events are left.
    async fn vanished(&self, object: &ObjectView, members: &[Member]) -> Result<Vec<Member>, Fault> {
        if let Some(known) = object.memory.lock().vanished.clone() {
            return Ok(known);
        }
        let prefix = format!("{}-", self.run.name);
        let mut known = object.memory.lock().succeeded.clone();
        known.extend(members.iter().map(|member| member.uid.clone()));
        known.extend(
            self.run
                .members
                .iter()
                .flat_map(|findings| findings.succeeded_in_time.clone()),
        );
        let strength = |event: &EventSummary| LOSSES.iter().position(|(reason, _)| *reason == event.reason);
        let is_wanted = |event: &EventSummary| {
            strength(event).is_some()
                && event.object.starts_with(&prefix)
                && event.at >= object.created_at
                && !known.contains(&event.object_uid)
        };
        let mut events = self.events_about_pods().evidence(is_wanted).await?;
        events.sort_by_key(strength);
        let strongest: BTreeMap<_, _> = events.iter().map(|event| (&event.object_uid, event)).collect();
        let describe = |event: &EventSummary| {
            let (_, cause) = *LOSSES.get(strength(event)?)?;
            let message = format!(
                "Pod {} is gone; {}: {}",
                event.object, event.reason, event.message
            );
            Some(Member {
                uid: event.object_uid.clone(),
                stopped: true,
                // It may have been killed, even with no Event of that: after a partition, those come late or never.
                looks_successful: true,
                primary: role_of(&event.object, object),
                ..Member::new(
                    &event.object,
                    State::Lost {
                        at: Some(event.at),
                        cause,
                        message,
                    },
                )
            })
        };
        let vanished: Vec<_> = strongest.into_values().filter_map(describe).collect();
        object.memory.lock().vanished = Some(vanished.clone());
        Ok(vanished)
    }

    /// When a node is deleted, its Pods go within a moment, and leave no Event.
    async fn lost_with_their_nodes(&self, members: &[Member], now: Timestamp) -> Result<Vec<Member>, Fault> {
        let occupied: BTreeSet<_> = members.iter().filter_map(|member| member.node.as_ref()).collect();
        let mut lost = Vec::new();
        for node in self.run.members.iter().flat_map(|findings| &findings.nodes) {
            let is_gone = async || match self.is_node_gone(node).await {
                // A target's credential need not be allowed to read nodes.
                Err(refusal) if refusal.cause == Cause::RBAC => Ok(false),
                answer => answer,
            };
            if !occupied.contains(node) && is_gone().await? {
                let message = format!("one of its Pods has gone with the node {node}");
                let state = State::Lost {
                    at: Some(now),
                    cause: Cause::NodeFailure,
                    message,
                };
                lost.push(Member {
                    node: Some(node.clone()),
                    stopped: true,
                    ..Member::new("", state)
                });
            }
        }
        Ok(lost)
    }

    fn events_about_pods(&self) -> EventQuery<'a> {
        EventQuery {
            selector: "involvedObject.kind=Pod".to_owned(),
            ..self.events_about("")
        }
    }
}

fn role_of(pod: &str, object: &ObjectView) -> Option<Primary> {
    object
        .primary_pod
        .filter(|(_, is_it)| is_it(pod))
        .map(|(role, _)| role)
}
