//! A model of a cluster and of the controller's caches. The decisions all come from [`crate::reconcile`].

use std::{
    ops::Range,
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use taskaction_api::{TaskActionStatus, Timestamp};

use crate::{
    Backoff, Cause, Controls, CreateOutcome, DeletionPolicy, Failure, Fault, LOCAL_TARGET, Observed, Outcome,
    Policy, Report, Run, Stage, State, Subject, TargetChoice, Verdict, after,
    reconcile::{
        ActionView, Inputs, ReconcileState, Runner, WorkloadView, advance, cleanup_due, handles_to_cancel,
        needs_live_read, without_handle,
    },
};

const START_SECONDS: i64 = 5;
const RUN_SECONDS: i64 = 3000;
/// While a workload is live, its watch wakes the action this often.
const WATCH_EVENTS: Duration = Duration::from_secs(30);

/// What goes wrong in one reconcile.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mishap {
    #[default]
    None,
    /// The operator dies before its status write, and restarts knowing only what is stored.
    Crash,
    /// A create works, but its reply and the read after it are lost.
    LostCreateReply,
    /// The status write works, but its reply is lost.
    LostWriteReply,
    /// The action is woken long before it asked to be.
    EarlyWake,
}

/// What is wrong with the cluster for a span of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    CreatesFail,
    QuotaFull,
    FirstTargetFull,
    FirstTargetHasNoNode,
    ReadsFail,
    PodsEvicted,
    NodeDead,
    TaskCrashes,
    /// Somebody has set `spec.suspend`.
    Suspended,
    /// The watch of actions brings nothing, so the cached action changes only by our own requests.
    ActionWatchLate,
    /// The watch of workloads brings nothing, so the cache has only those that a reply has shown.
    WorkloadWatchLate,
}

pub struct Workload {
    run: Run,
    created: i64,
    /// How it stopped.
    pub end: Option<State>,
    is_cached: bool,
    was_asked_to_stop: bool,
    was_released: bool,
}

#[derive(Default)]
pub struct World {
    pub subject: Subject,
    pub policy: Policy,
    pub now: Timestamp,
    pub troubles: Vec<(Trouble, Range<i64>)>,
    pub stores_handle: bool,
    /// Makes the controller trust its cache after a write that failed, to show what that would cost.
    pub skips_live_reads: bool,
    pub stored: TaskActionStatus,
    pub workloads: Vec<Workload>,
    pub ran_twice: bool,
    cached: TaskActionStatus,
    state: ReconcileState,
    mishap: Mishap,
}

impl World {
    pub fn new(targets: &[&str], troubles: Vec<(Trouble, Range<i64>)>) -> Self {
        let choice = |name: &&str| TargetChoice {
            name: (*name).to_owned(),
            unschedulable_after: Some(Duration::from_mins(2)),
        };
        let targets = targets.iter().map(choice).collect();
        let mut subject =
            Subject { name: "a".to_owned(), uid: "u".to_owned(), targets, ..Subject::default() };
        subject.limits.retries = 2;
        subject.limits.retry_backoff = Backoff::doubling(Duration::from_secs(10));
        Self { subject, troubles, ..Self::default() }
    }

    fn suffers(&self, trouble: Trouble) -> bool {
        self.troubles.iter().any(|(kind, span)| *kind == trouble && span.contains(&self.now.as_second()))
    }

    /// One reconcile, and the wait until the next.
    pub fn reconcile(&mut self, mishap: Mishap) {
        self.mishap = mishap;
        self.run_cluster();
        let (subject, policy, mut state) =
            (self.subject.clone(), self.policy.clone(), std::mem::take(&mut self.state));
        if std::mem::take(&mut state.needs_live_read) && !self.skips_live_reads {
            self.cached = self.stored.clone();
        }
        let controls = Controls { suspend: self.suffers(Trouble::Suspended), ..Controls::default() };
        let inputs = Inputs {
            stores_handle: self.stores_handle,
            controls: &controls,
            ..Inputs::new(&subject, &policy)
        };
        let status = state.complete(&inputs, &self.cached, &self.cached_workloads(), self.now).into_owned();
        let decision = ready(advance(self, &inputs, &status, &mut state));
        let mut pause = Duration::from_secs(1);
        if mishap == Mishap::Crash {
            self.cached = self.stored.clone();
            self.workloads.iter_mut().for_each(|workload| workload.is_cached = true);
        } else {
            self.state = state;
            let is_stored = self.write(decision.status);
            if !self.clean_up() && is_stored && mishap != Mishap::EarlyWake {
                let is_live = self.workloads.iter().any(|workload| workload.end.is_none());
                // The edit that resumes it will wake it too.
                let wake = decision
                    .wake_at
                    .into_iter()
                    .chain((is_live || controls.suspend).then(|| after(self.now, WATCH_EVENTS)))
                    .min();
                assert!(wake.is_some() || self.stored.is_final(), "nothing would wake {:?}", self.stored);
                pause = pause
                    .max(wake.and_then(|at| at.duration_since(self.now).try_into().ok()).unwrap_or_default());
            }
        }
        self.now = after(self.now, pause);
    }

    /// Lets the workloads make progress, and the watches deliver.
    fn run_cluster(&mut self) {
        let [evicted, node_is_dead, task_crashes, watch_is_late] =
            [Trouble::PodsEvicted, Trouble::NodeDead, Trouble::TaskCrashes, Trouble::WorkloadWatchLate]
                .map(|trouble| self.suffers(trouble));
        let now = self.now;
        for workload in &mut self.workloads {
            workload.is_cached |= !watch_is_late;
            let end = match now.as_second() - workload.created {
                _ if node_is_dead => None,
                _ if evicted || workload.was_asked_to_stop => Some(lost()),
                _ if task_crashes => Some(State::ended(now, Outcome::Failed(Failure::task("Exit", "1")))),
                age => (age >= RUN_SECONDS).then(|| State::ended(now, Outcome::Succeeded)),
            };
            workload.end = workload.end.take().or(end);
        }
        if !self.suffers(Trouble::ActionWatchLate) {
            self.cached = self.stored.clone();
        }
    }

    /// Returns whether the write was confirmed. The API server refuses one that is based on a stale copy.
    fn write(&mut self, status: TaskActionStatus) -> bool {
        if status == self.cached {
            return true;
        }
        let is_applied = self.cached == self.stored;
        if is_applied {
            assert!(status.attempts >= self.stored.attempts);
            assert!(!self.stored.is_final() || status.conditions == self.stored.conditions, "reopened");
            self.stored = status;
        }
        let is_confirmed = is_applied && self.mishap != Mishap::LostWriteReply;
        if is_confirmed {
            self.cached = self.stored.clone();
        }
        self.state.wrote(is_confirmed);
        is_confirmed
    }

    /// Returns whether it changed anything.
    fn clean_up(&mut self) -> bool {
        let mut state = std::mem::take(&mut self.state);
        let inputs = Inputs::new(&self.subject, &self.policy);
        let status = state.complete(&inputs, &self.cached, &self.cached_workloads(), self.now).into_owned();
        self.state = state;
        let action = ActionView {
            subject: &self.subject,
            policy: &self.policy,
            status: Some(&status),
            deleted_at: None,
            is_orphaning: false,
        };
        let to_cancel = handles_to_cancel(&action).next().cloned();
        if let Some(record) = to_cancel {
            let cancelled = self.workloads.iter_mut().filter(|it| it.run.name == record.workload);
            cancelled.for_each(|workload| workload.end = workload.end.take().or(Some(lost())));
            self.write(without_handle(status.clone(), &record.workload));
            return true;
        }
        let mut has_changed = false;
        for workload in self.workloads.iter_mut().filter(|it| it.is_cached && !self.stores_handle) {
            let steps = cleanup_due(Some(&action), &workload.view(), self.now);
            if steps.is_due()
                && needs_live_read(Some(&action), &workload.view())
                && self.cached != self.stored
            {
                self.cached = self.stored.clone();
                return true;
            }
            let is_recorded = self.stored.attempt_history.iter().any(|it| it.workload == workload.run.name);
            assert!(
                !steps.release || is_recorded || self.stored.is_final(),
                "released before it was recorded"
            );
            workload.was_asked_to_stop |= steps.stop;
            workload.was_released |= steps.release;
            has_changed |= steps.is_due();
        }
        has_changed
    }

    fn cached_workloads(&self) -> Vec<WorkloadView<'_>> {
        self.workloads.iter().filter(|it| it.is_cached && !self.stores_handle).map(Workload::view).collect()
    }

    /// Whether every workload has stopped or has been told to, and has lost our finalizer.
    pub fn is_cleaned_up(&self) -> bool {
        self.workloads.iter().all(|workload| {
            (workload.end.is_some() || workload.was_asked_to_stop)
                && (workload.was_released || self.stores_handle)
        })
    }

    fn find(&self, run: &Run) -> Option<usize> {
        self.workloads.iter().position(|it| (&it.run.name, &it.run.target) == (&run.name, &run.target))
    }

    fn report(&mut self, index: usize) -> Observed {
        self.workloads[index].is_cached = true;
        let workload = &self.workloads[index];
        let state = match &workload.end {
            Some(end) => end.clone(),
            None if self.suffers(Trouble::NodeDead) => lost(),
            None if workload.run.target != LOCAL_TARGET && self.suffers(Trouble::FirstTargetHasNoNode) => {
                State::Queued { cause: Some(Cause::Unschedulable), message: "no node".to_owned() }
            }
            None if self.now.as_second() - workload.created >= START_SECONDS => {
                State::Running { since: self.now }
            }
            None => State::Initializing { message: "starting".to_owned() },
        };
        let report = Report { stopped: workload.end.is_some(), ..Report::new(state) };
        Observed { handle: self.stores_handle.then(|| index.to_string()), ..report.into() }
    }
}

impl Runner for World {
    fn now(&self) -> Timestamp {
        self.now
    }

    async fn observe(&mut self, run: &Run) -> Result<Option<Observed>, Fault> {
        let found = match run.stage {
            // Before a launch only the cache is asked, and work outside Kubernetes has none.
            Stage::Unlaunched => {
                self.find(run).filter(|index| self.workloads[*index].is_cached && !self.stores_handle)
            }
            _ if self.suffers(Trouble::ReadsFail) => {
                return Err(Fault::system(Cause::Unreachable, "no route"));
            }
            _ => self.find(run),
        };
        Ok(found.map(|index| self.report(index)))
    }

    fn precheck(&mut self, _: &Run) -> Result<(), Fault> {
        Ok(())
    }

    async fn launch(&mut self, run: &Run) -> Result<Observed, Fault> {
        assert!(
            self.cached.next_attempt_at.as_ref().is_none_or(|due| due.0 <= self.now),
            "a pause was cut short"
        );
        if let Some(index) = self.find(run).filter(|_| !self.stores_handle) {
            return Ok(self.report(index));
        }
        let refused = |fault: Fault| Err(fault.with_nothing_created());
        if self.suffers(Trouble::CreatesFail) {
            return refused(Fault::system(Cause::ServerError, "500"));
        }
        if self.suffers(Trouble::QuotaFull)
            || (run.target != LOCAL_TARGET && self.suffers(Trouble::FirstTargetFull))
        {
            return refused(Fault::new(Verdict::Wait, Cause::Quota, "full"));
        }
        self.ran_twice |= self.find(run).is_some() || self.workloads.iter().any(|other| other.end.is_none());
        self.workloads.push(Workload {
            run: run.clone(),
            created: self.now.as_second(),
            end: None,
            is_cached: false,
            was_asked_to_stop: false,
            was_released: false,
        });
        if self.mishap == Mishap::LostCreateReply {
            return Err(Fault {
                create_outcome: CreateOutcome::Unknown,
                ..Fault::system(Cause::Unreachable, "reset")
            });
        }
        Ok(self.report(self.workloads.len() - 1))
    }
}

impl Workload {
    fn view(&self) -> WorkloadView<'_> {
        WorkloadView {
            uid: &self.run.name,
            action_uid: "u",
            run: &self.run,
            stopped: self.end.is_some(),
            needs_abort: self.end.is_none() && !self.was_asked_to_stop,
            needs_finalize: !self.was_released,
            deletion_policy: DeletionPolicy::Collected,
        }
    }
}

fn lost() -> State {
    State::Lost { at: None, cause: Cause::Evicted, message: "evicted".to_owned() }
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the model never waits"),
    }
}
