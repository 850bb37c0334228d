//! What the cache keeps of a Pod, whether it is a workload or a member of one.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use taskaction_api::{AWAITED_ANNOTATION, Amounts, Timestamp, text};
use taskaction_items::Progress;
use taskaction_lifecycle::{Cause, Container, Image, MemoryGrowth, Outcome, State, StopRequest, after};
use tokio::time::Instant;

use super::{
    StartGrace, ending,
    exit::Exit,
    requests, silent_kill,
    starting::{self, StateAndStep},
    wire::{ContainerStatus, Pod, time},
};
use crate::{
    events::{EventProbe, EventSummary},
    kinds::STOP_DEADLINE,
};

const IMAGE_LIMIT: usize = 512;

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct PodView {
    state: State,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// Its containers have exited, and the kubelet has yet to say what that means.
    pub awaits_final_phase: bool,
    /// If it is stopping without being deleted: when its termination grace period ends.
    pub stops_by: Option<Instant>,
    pub containers: Arc<[Container]>,
    /// Its primary container has started.
    pub has_run: bool,
    /// Its primary container passes its readiness probe.
    pub is_ready: bool,
    pub has_logs: bool,
    pub awaits_all_containers: bool,
    /// Its phase is `Succeeded`, whatever its state is.
    pub looks_successful: bool,
    /// See [`ending::exited_unasked`].
    pub exited_unasked: bool,
    /// This version or an earlier one [`ending::has_exited_undisturbed`].
    pub has_exited_undisturbed: bool,
    /// It is lost only because it is being deleted. Its kubelet may yet report an exit that came first.
    is_lost_to_a_delete: bool,
    pub is_out_of_reach: bool,
    /// See [`ending::is_stranded`].
    pub is_stranded: bool,
    pub has_ephemeral_volumes: bool,
    /// Its volumes are mounted and its network is set up.
    has_sandbox: bool,
    pub node: Option<String>,
    pub image: Option<Image>,
    pub requests: Amounts,
    pub created_at: Timestamp,
    /// Absent for most Pods, which keeps the cache small.
    details: Option<Box<Details>>,
    /// Present while its Events may say more than its status about why it has not started.
    pub start_events: Option<EventProbe>,
}

#[derive(Default, PartialEq)]
pub struct Details {
    start_step: Option<Cause>,
    /// If it is being deleted: when its grace period ends.
    deleted_by: Option<Timestamp>,
    /// See [`ending::apart_from_the_delete`].
    end_apart_from_the_delete: Option<State>,
    /// Why another container cannot start or has failed, while the primary one runs.
    pub obstacle: Option<(Cause, String)>,
    /// The latest failure of a container that the kubelet restarts.
    last_crash: Option<State>,
    /// See [`Exit::exhausted_memory`].
    exhausted_memory: Option<(String, String)>,
    /// After an exit: the containers that may have met a [`silent_kill`].
    pub may_have_been_killed: Vec<String>,
    pub result: Option<String>,
    /// What the runner has left as its termination message, however it ended.
    pub progress: Option<Box<Progress>>,
}

impl PodView {
    pub fn new(pod: &Pod, grace: StartGrace) -> Self {
        let exit = Exit::deciding(pod);
        let crash = Exit::last_crash(pod);
        let (state, start_step) = match ending::state(pod, exit)
            .or_else(|| starting::blocked_after_the_primary(pod, grace))
            .or_else(|| running(pod))
        {
            Some(state) => (state, None),
            None => starting::progress(pod, grace),
        };
        let last_words = pod
            .primary()
            .and_then(|primary| primary.exit()?.message.as_deref());
        let progress = last_words.and_then(Progress::from_message).map(Box::new);
        let is_lost_to_a_delete = matches!(state, State::Lost { .. })
            && pod
                .condition("DisruptionTarget", "True")
                .is_none_or(|it| it.reason.as_deref() != Some("TerminationByKubelet"))
            && ending::by_a_delete(pod, exit).as_ref() == Some(&state);
        let details = Details {
            start_step,
            end_apart_from_the_delete: exit
                .filter(|_| is_lost_to_a_delete)
                .and_then(|exit| ending::apart_from_the_delete(pod, exit)),
            obstacle: match (&state, starting::blocked(pod, grace)) {
                (State::Running { .. }, Some(State::Blocked { cause, message, .. })) => {
                    Some((cause, message))
                }
                (State::Running { .. }, _) if pod.primary().is_some_and(|it| it.state.running.is_some()) => {
                    Exit::of_a_failed_helper(pod).map(|message| (Cause::ContainerFailed, message))
                }
                _ => None,
            },
            deleted_by: time(pod.metadata.deletion_timestamp.as_ref()),
            last_crash: crash.map(Exit::to_state),
            exhausted_memory: exit.or(crash).and_then(Exit::exhausted_memory),
            may_have_been_killed: pod
                .awaited()
                .filter(|_| exit.is_some_and(|exit| !exit.is_out_of_memory()))
                .filter(|status| silent_kill::is_possible(pod, &status.name))
                .map(|status| status.name.clone())
                .collect(),
            result: exit.and_then(Exit::result).filter(|_| progress.is_none()),
            progress,
        };
        let statuses = &pod.status.container_statuses;
        // The phase lags behind the containers. The kubelet stops native sidecars by itself.
        let all_exited = !statuses.is_empty()
            && statuses.iter().all(|status| status.exit().is_some())
            && !pod.may_restart();
        let init_runs = pod
            .status
            .init_container_statuses
            .iter()
            .any(|status| status.state.running.is_some());
        let has_logs = pod.statuses().any(ContainerStatus::has_started);
        let never_scheduled =
            pod.metadata.deletion_timestamp.is_some() && pod.spec.node_name.is_none() && !has_logs;
        let is_stopping = all_exited || pod.spec.active_deadline_seconds == Some(STOP_DEADLINE);
        let termination_grace =
            Duration::from_secs(pod.spec.termination_grace_period_seconds.min(u32::MAX.into()));
        let awaits_claims =
            !pod.spec.resource_claims.is_empty() && matches!(state, State::Queued { cause: None, .. });
        let events_may_say_more = awaits_claims
            || start_step.is_none()
                && matches!(
                    state,
                    State::Initializing { .. }
                        | State::Blocked {
                            cause: Cause::ImagePullBackOff,
                            ..
                        }
                );
        Self {
            exited_unasked: matches!(state, State::Ended { .. })
                && exit.is_some_and(|exit| ending::exited_unasked(pod, exit)),
            has_exited_undisturbed: all_exited && ending::has_exited_undisturbed(pod),
            is_lost_to_a_delete,
            is_out_of_reach: pod.is_out_of_reach(),
            is_stranded: ending::is_stranded(pod),
            has_ephemeral_volumes: pod.spec.volumes.iter().any(|volume| volume.ephemeral.is_some()),
            state,
            stopped: pod.is_over() || (all_exited && !init_runs) || never_scheduled,
            awaits_final_phase: all_exited && !pod.is_over(),
            stops_by: is_stopping.then(|| Instant::now() + termination_grace),
            has_run: pod.primary().is_some_and(ContainerStatus::has_started),
            is_ready: pod.primary().is_some_and(|primary| primary.ready),
            has_logs,
            awaits_all_containers: pod.metadata.annotations.contains_key(AWAITED_ANNOTATION),
            looks_successful: pod.status.phase == "Succeeded",
            has_sandbox: has_logs || pod.condition("PodReadyToStartContainers", "True").is_some(),
            containers: containers(pod),
            node: pod.spec.node_name.clone(),
            image: image(pod),
            requests: requests::of(pod),
            created_at: pod.created_at(),
            details: (details != Details::default()).then(|| Box::new(details)),
            start_events: events_may_say_more.then(EventProbe::default),
        }
    }

    /// Its state. After an OOM kill, the failure also says how much memory the next attempt should get.
    pub fn state(&self, growth: Option<&MemoryGrowth>) -> State {
        self.with_memory_request(self.state.clone(), growth)
    }

    /// Its state and the step of its start, given the latest of its [`Self::start_events`].
    pub fn progress(
        &self,
        growth: Option<&MemoryGrowth>,
        event: Option<&EventSummary>,
        grace: StartGrace,
    ) -> StateAndStep {
        let progress = (self.state(growth), self.details().start_step);
        match event {
            Some(event) => starting::with_event(progress, event, self.has_sandbox, grace),
            None => progress,
        }
    }

    /// Its own end, if it seems to be lost to a delete that is known to have come after its exit.
    pub fn end_apart_from_the_delete(&self, growth: Option<&MemoryGrowth>) -> Option<State> {
        let end = self
            .details()
            .end_apart_from_the_delete
            .clone()
            .filter(|_| self.is_lost_to_a_delete)?;
        Some(self.with_memory_request(end, growth))
    }

    pub fn is_deleting(&self) -> bool {
        self.details().deleted_by.is_some()
    }

    pub fn stop_request(&self, now: Timestamp) -> StopRequest {
        let by_our_deadline = self
            .stops_by
            .map(|end| match end.checked_duration_since(Instant::now()) {
                Some(time_left) => after(now, time_left),
                None => now.checked_sub(end.elapsed()).unwrap_or(now),
            });
        // The kubelet keeps to the grace period that began first.
        match by_our_deadline.into_iter().chain(self.details().deleted_by).min() {
            Some(grace_ends_at) => StopRequest::Sent { grace_ends_at },
            None => StopRequest::NotSent,
        }
    }

    pub fn details(&self) -> &Details {
        static NONE: LazyLock<Details> = LazyLock::new(Details::default);
        self.details.as_deref().unwrap_or(&NONE)
    }

    pub fn last_crash(&self, growth: Option<&MemoryGrowth>) -> Option<State> {
        Some(self.with_memory_request(self.details().last_crash.clone()?, growth))
    }

    fn with_memory_request(&self, mut state: State, growth: Option<&MemoryGrowth>) -> State {
        if let (
            State::Ended {
                outcome: Outcome::Failed(failure),
                ..
            },
            Some((owner, had)),
        ) = (&mut state, &self.details().exhausted_memory)
        {
            failure.needs_memory = growth
                .and_then(|growth| growth.after(had))
                .map(|size| (owner.clone(), size));
        }
        state
    }

    /// The end that we saw first stands. A Pod that was being killed may show no trace of that once it has
    /// exited 0, and a Pod that had ended is not lost when it is deleted later.
    pub fn inherit(&mut self, earlier: &Self) {
        self.has_exited_undisturbed |= earlier.has_exited_undisturbed;
        if let Some(end) = self
            .end_apart_from_the_delete(None)
            .filter(|_| earlier.has_exited_undisturbed)
        {
            self.exited_unasked = matches!(end, State::Ended { .. });
            self.is_lost_to_a_delete = false;
            self.state = end;
        }
        let has_ended = matches!(
            earlier.state,
            State::Ended { .. } | State::Lost { .. } | State::Refused(_)
        );
        // A Pod that its controller deletes may turn out to have been on a dead node.
        let is_plain_delete = |state: &State| {
            matches!(
                state,
                State::Lost {
                    cause: Cause::Deleted,
                    ..
                }
            )
        };
        let says_more =
            is_plain_delete(&earlier.state) && self.is_lost_to_a_delete && !is_plain_delete(&self.state);
        let is_disproved =
            (earlier.is_lost_to_a_delete && self.exited_unasked) || (earlier.is_stranded && self.has_run);
        if has_ended && !says_more && !is_disproved {
            self.state = earlier.state.clone();
            self.exited_unasked = earlier.exited_unasked;
            self.is_lost_to_a_delete = earlier.is_lost_to_a_delete;
        }
        self.stops_by = self.stops_by.and(earlier.stops_by).or(self.stops_by);
        if let (Some(probe), Some(earlier)) = (&mut self.start_events, &earlier.start_events) {
            *probe = earlier.clone();
        }
    }
}

/// The primary container runs, or has an exit that does not count yet.
fn running(pod: &Pod) -> Option<State> {
    let started_at = match pod.primary() {
        Some(primary) if let Some(running) = &primary.state.running => running.started_at.as_ref(),
        Some(primary) => Some(
            pod.final_exit(primary)?
                .started_at
                .as_ref()
                .filter(|at| time(Some(at)).is_some())?,
        ),
        None if pod.status.phase == "Running" => None,
        None => return None,
    };
    Some(State::Running {
        since: time(started_at).unwrap_or(pod.created_at()),
    })
}

fn image(pod: &Pod) -> Option<Image> {
    // The id is `repository@sha256:...`, or only a digest.
    let digest = pod
        .primary()
        .and_then(|status| status.image_id.rsplit(['@', '/']).next());
    Some(Image {
        name: text::capped(&pod.primary_container()?.image, IMAGE_LIMIT).into(),
        digest: text::capped(digest.unwrap_or_default(), IMAGE_LIMIT).into(),
    })
}

fn containers(pod: &Pod) -> Arc<[Container]> {
    let describe = |(index, status): (usize, &ContainerStatus)| {
        let running = status.state.running.as_ref();
        let exit = status.exit();
        Container {
            name: status.name.clone(),
            id: status.id.clone(),
            is_init: index < pod.status.init_container_statuses.len(),
            started_at: time(
                running
                    .and_then(|it| it.started_at.as_ref())
                    .or(exit.and_then(|it| it.started_at.as_ref())),
            ),
            finished_at: time(exit.and_then(|it| it.finished_at.as_ref())),
        }
    };
    pod.statuses().enumerate().map(describe).collect()
}
