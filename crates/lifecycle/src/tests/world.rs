//! A model of a cluster and of the controller's caches. The decisions all come from [`decide`].

use std::{mem, ops::Range, time::Duration};

use taskaction_api::{TaskActionStatus, Timestamp, WORKLOADS_FINALIZER};

use crate::{
    Action, Backoff, Cause, CreateOutcome, DeletionPolicy, Effect, Failure, Fault, LOCAL_TARGET, Memory,
    Observation, Origin, Outcome, Question, Report, Run, Snapshot, Stage, State, TargetChoice, Verdict,
    after, decide,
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
    pub action: Action,
    pub now: Timestamp,
    pub troubles: Vec<(Trouble, Range<i64>)>,
    pub stores_handle: bool,
    /// Makes the controller trust its cache after a write that failed, to show what that would cost.
    pub skips_live_reads: bool,
    pub stored: TaskActionStatus,
    pub workloads: Vec<Workload>,
    pub ran_twice: bool,
    cached: TaskActionStatus,
    memory: Memory,
    mishap: Mishap,
}

impl World {
    pub fn new(targets: &[&str], troubles: Vec<(Trouble, Range<i64>)>) -> Self {
        let choice = |name: &&str| TargetChoice {
            name: (*name).to_owned(),
            unschedulable_after: Some(Duration::from_mins(2)),
        };
        let targets = targets.iter().map(choice).collect();
        let mut action = Action {
            name: "a".to_owned(),
            uid: "u".to_owned(),
            targets,
            ..Action::default()
        };
        action.limits.retries = 2;
        action.limits.retry_backoff = Backoff::doubling(Duration::from_secs(10));
        action.finalizers = vec![WORKLOADS_FINALIZER.to_owned()];
        Self {
            action,
            troubles,
            ..Self::default()
        }
    }

    fn suffers(&self, trouble: Trouble) -> bool {
        self.troubles
            .iter()
            .any(|(kind, span)| *kind == trouble && span.contains(&self.now.as_second()))
    }

    /// One reconcile, and the wait until the next.
    pub fn reconcile(&mut self, mishap: Mishap) {
        self.mishap = mishap;
        self.run_cluster();
        let mut memory = mem::take(&mut self.memory);
        if mem::take(&mut memory.needs_live_read) && !self.skips_live_reads {
            self.cached = self.stored.clone();
        }
        let suspend = self.suffers(Trouble::Suspended);
        let mut snapshot = Snapshot {
            now: self.now,
            uptime: self.now.as_duration().unsigned_abs(),
            action: Some(Action {
                suspend,
                stores_handle: self.stores_handle,
                ..self.action.clone()
            }),
            status: Some(self.cached.clone()),
            workloads: self.cached_workloads(),
            memory,
            ..Snapshot::default()
        };
        snapshot.begin();
        let wake_in = self.execute(&mut snapshot);
        let mut pause = Duration::from_secs(1);
        if mishap == Mishap::Crash {
            self.cached = self.stored.clone();
            self.workloads
                .iter_mut()
                .for_each(|workload| workload.is_cached = true);
        } else {
            self.memory = snapshot.memory;
            let is_live = self.workloads.iter().any(|workload| workload.end.is_none());
            // The edit that resumes it will wake it too.
            let wake_in = wake_in
                .into_iter()
                .chain((is_live || suspend).then_some(WATCH_EVENTS))
                .min();
            assert!(
                wake_in.is_some() || self.stored.is_final(),
                "nothing would wake {:?}",
                self.stored
            );
            pause = pause.max(
                wake_in
                    .filter(|_| mishap != Mishap::EarlyWake)
                    .unwrap_or_default(),
            );
        }
        self.now = after(self.now, pause);
    }

    /// Carries out plans as the controller does, and returns when the action is to be woken.
    fn execute(&mut self, snapshot: &mut Snapshot) -> Option<Duration> {
        let mut wakes = Vec::new();
        'decide: loop {
            let plan = decide(snapshot);
            if let Some(memory) = plan.memory {
                snapshot.memory = memory;
                snapshot.progress = None;
            }
            wakes.extend(plan.wake_in);
            for effect in plan.effects {
                match effect {
                    Effect::Ask(question, run) => {
                        snapshot.answer(self.answer(question, &run), self.now);
                        snapshot.workloads = self.cached_workloads();
                        continue 'decide;
                    }
                    _ if self.mishap == Mishap::Crash => return None,
                    Effect::ReadAction => {
                        wakes.extend((self.cached != self.stored).then_some(Duration::ZERO));
                        self.cached = self.stored.clone();
                        snapshot.status = Some(self.stored.clone());
                        snapshot.is_live = true;
                        continue 'decide;
                    }
                    Effect::WriteStatus(write) if self.write(snapshot, &write.status) => {}
                    Effect::WriteStatus(_) => {
                        wakes.push(Duration::ZERO);
                        continue 'decide;
                    }
                    Effect::Cancel(record) => {
                        let cancelled = self
                            .workloads
                            .iter_mut()
                            .filter(|it| it.run.name == record.workload);
                        cancelled.for_each(|workload| workload.end = workload.end.take().or(Some(lost())));
                        self.write(snapshot, &snapshot.without_handle(&record.workload).unwrap());
                        return Some(Duration::ZERO);
                    }
                    Effect::CleanUp(due) => {
                        for (index, steps) in due {
                            let run = &snapshot.workloads[index].run;
                            let is_recorded = self
                                .stored
                                .attempt_history
                                .iter()
                                .any(|it| it.workload == run.name);
                            assert!(
                                !steps.release || is_recorded || self.stored.is_final(),
                                "released before it was recorded"
                            );
                            let index = self.find(run).unwrap();
                            self.workloads[index].was_asked_to_stop |= steps.stop;
                            self.workloads[index].was_released |= steps.release;
                        }
                        wakes.push(Duration::ZERO);
                    }
                    Effect::DeleteChildren | Effect::FollowUp { .. } => {}
                    other => panic!("the model has no {other:?}"),
                }
            }
            return wakes.into_iter().min();
        }
    }

    /// Lets the workloads make progress, and the watches deliver.
    fn run_cluster(&mut self) {
        let [evicted, node_is_dead, task_crashes, watch_is_late] = [
            Trouble::PodsEvicted,
            Trouble::NodeDead,
            Trouble::TaskCrashes,
            Trouble::WorkloadWatchLate,
        ]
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
    fn write(&mut self, snapshot: &mut Snapshot, status: &TaskActionStatus) -> bool {
        let is_applied = self.cached == self.stored;
        if is_applied {
            assert!(status.attempts >= self.stored.attempts);
            assert!(
                !self.stored.is_final() || status.conditions == self.stored.conditions,
                "reopened"
            );
            self.stored = status.clone();
        }
        let is_confirmed = is_applied && self.mishap != Mishap::LostWriteReply;
        if is_confirmed {
            self.cached = status.clone();
            snapshot.status = Some(status.clone());
        }
        snapshot.memory.draft = None;
        snapshot.memory.needs_live_read |= !is_confirmed;
        is_confirmed
    }

    fn cached_workloads(&self) -> Vec<crate::Workload> {
        self.workloads
            .iter()
            .filter(|it| it.is_cached && !self.stores_handle)
            .map(Workload::view)
            .collect()
    }

    /// Whether every workload has stopped or has been told to, and has lost our finalizer.
    pub fn is_cleaned_up(&self) -> bool {
        self.workloads.iter().all(|workload| {
            (workload.end.is_some() || workload.was_asked_to_stop)
                && (workload.was_released || self.stores_handle)
        })
    }

    fn find(&self, run: &Run) -> Option<usize> {
        self.workloads
            .iter()
            .position(|it| (&it.run.name, &it.run.target) == (&run.name, &run.target))
    }

    fn report(&mut self, index: usize) -> Report {
        self.workloads[index].is_cached = true;
        let workload = &self.workloads[index];
        let state = match &workload.end {
            Some(end) => end.clone(),
            None if self.suffers(Trouble::NodeDead) => lost(),
            None if workload.run.target != LOCAL_TARGET && self.suffers(Trouble::FirstTargetHasNoNode) => {
                State::Queued {
                    cause: Some(Cause::Unschedulable),
                    message: "no node".to_owned(),
                }
            }
            None if self.now.as_second() - workload.created >= START_SECONDS => {
                State::Running { since: self.now }
            }
            None => State::Initializing {
                message: "starting".to_owned(),
            },
        };
        Report {
            stopped: workload.end.is_some(),
            uid: (!self.stores_handle).then(|| workload.run.name.clone()),
            handle: self.stores_handle.then(|| index.to_string()),
            ..Report::new(state)
        }
    }

    fn answer(&mut self, question: Question, run: &Run) -> Observation {
        match question {
            Question::Observe => match self.observe(run) {
                Ok(report) => report.map_or(Observation::Absent, Observation::Seen),
                Err(fault) => Observation::Unreadable(fault),
            },
            Question::Precheck => Observation::Absent,
            Question::Launch => self
                .launch(run)
                .map_or_else(Observation::Refused, Observation::Seen),
        }
    }

    fn observe(&mut self, run: &Run) -> Result<Option<Report>, Fault> {
        let found = match run.stage {
            // Before a launch only the cache is asked, and work outside Kubernetes has none.
            Stage::Unlaunched => self
                .find(run)
                .filter(|index| self.workloads[*index].is_cached && !self.stores_handle),
            _ if self.suffers(Trouble::ReadsFail) => {
                return Err(Fault::system(Cause::Unreachable, "no route"));
            }
            _ => self.find(run),
        };
        Ok(found.map(|index| self.report(index)))
    }

    fn launch(&mut self, run: &Run) -> Result<Report, Fault> {
        assert!(
            self.cached
                .next_attempt_at
                .as_ref()
                .is_none_or(|due| due.0 <= self.now),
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
    fn view(&self) -> crate::Workload {
        crate::Workload {
            uid: self.run.name.clone(),
            origin: Origin::Launched {
                action_uid: "u".to_owned(),
                deletion_policy: DeletionPolicy::Collected,
            },
            run: self.run.clone(),
            stopped: self.end.is_some(),
            needs_abort: self.end.is_none() && !self.was_asked_to_stop,
            needs_finalize: !self.was_released,
            ..crate::Workload::default()
        }
    }
}

fn lost() -> State {
    State::Lost {
        at: None,
        cause: Cause::Evicted,
        message: "evicted".to_owned(),
    }
}
