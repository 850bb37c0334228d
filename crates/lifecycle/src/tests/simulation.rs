//! Plays the reconciler and a cluster against the state machine, under random trouble.

use std::{collections::BTreeMap, time::Duration};

use proptest::{collection::vec, prelude::*};
use taskaction_api::{ErrorKind, TaskActionStatus, Timestamp};

use crate::{
    Backoff, Cause, Effect, Failure, Fault, Limits, Observation, Outcome, Policy, Report, Run, Stage, State,
    Subject, Verdict, after, cleanup, current_run, decide,
};

const START_TIME: i64 = 5;
const RUN_TIME: i64 = 3000;

/// What goes wrong in one reconcile.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    /// The operator dies before its status write, and restarts knowing only what is stored.
    Crash,
    /// A create works, but the reply and the read after it are lost.
    LostReply,
    /// The reconcile sees the workload as the one before did.
    StaleWorkload,
    /// It starts from an older status, so the server refuses its write.
    StaleAction,
    /// It is woken long before it asked to be.
    EarlyWake,
}

/// What is wrong with the cluster for a span of time.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    CreatesFail,
    QuotaFull,
    ReadsFail,
    PodsEvicted,
    NodeDead,
    TaskCrashes,
}

struct Pod {
    created: i64,
    stopped: Option<State>,
}

#[derive(Default)]
struct World {
    subject: Subject,
    policy: Policy,
    now: Timestamp,
    troubles: Vec<(Trouble, std::ops::Range<i64>)>,
    stored: TaskActionStatus,
    older: TaskActionStatus,
    pods: BTreeMap<String, Pod>,
    last_seen: Option<(String, Observation)>,
}

impl World {
    fn new(troubles: Vec<(Trouble, std::ops::Range<i64>)>) -> Self {
        let limits = Limits {
            retries: 2,
            retry_backoff: Backoff::doubling(Duration::from_secs(10)),
            ..Limits::default()
        };
        let subject = Subject { name: "a".to_owned(), uid: "u".to_owned(), limits, ..Subject::default() };
        Self { subject, troubles, ..Self::default() }
    }

    fn suffers(&self, trouble: Trouble) -> bool {
        self.troubles.iter().any(|(kind, span)| *kind == trouble && span.contains(&self.now.as_second()))
    }

    fn look(&mut self, name: &str, stage: Stage) -> Observation {
        if stage != Stage::Unlaunched && self.suffers(Trouble::ReadsFail) {
            return Observation::Unreadable(Fault::system(Cause::UNREACHABLE, "no route"));
        }
        let [evicted, node_is_dead, task_crashes] =
            [Trouble::PodsEvicted, Trouble::NodeDead, Trouble::TaskCrashes]
                .map(|trouble| self.suffers(trouble));
        let Some(pod) = self.pods.get_mut(name) else { return Observation::Absent };
        let age = self.now.as_second() - pod.created;
        let lost = State::Lost { at: None, cause: Cause::EVICTED, message: "evicted".to_owned() };
        let ended = |outcome| State::ended(self.now, outcome);
        let state = match &pod.stopped {
            Some(state) => state.clone(),
            None if node_is_dead => return Observation::Seen(Report::new(lost)),
            None if evicted || matches!(stage, Stage::Stopping { .. }) => pod.stopped.insert(lost).clone(),
            None if task_crashes => {
                pod.stopped.insert(ended(Outcome::Failed(Failure::task("Exit", "1")))).clone()
            }
            None if age >= RUN_TIME => pod.stopped.insert(ended(Outcome::Succeeded)).clone(),
            None if age >= START_TIME => State::Running { since: self.now },
            None => State::Initializing { message: "starting".to_owned() },
        };
        Observation::Seen(Report { stopped: pod.stopped.is_some(), ..Report::new(state) })
    }

    fn create(&mut self, name: &str, mishap: Mishap) -> Observation {
        if self.suffers(Trouble::CreatesFail) {
            return Observation::Refused(Fault::system(Cause::SERVER_ERROR, "500"));
        }
        if self.suffers(Trouble::QuotaFull) {
            return Observation::Refused(Fault::new(Verdict::Wait, Cause::QUOTA, "full"));
        }
        if !self.pods.contains_key(name) {
            assert!(self.pods.values().all(|pod| pod.stopped.is_some()), "two live workloads");
            self.pods.insert(name.to_owned(), Pod { created: self.now.as_second(), stopped: None });
        }
        match mishap {
            Mishap::LostReply => Observation::Refused(Fault::system(Cause::UNREACHABLE, "reset")),
            _ => self.look(name, Stage::Unlaunched),
        }
    }

    /// One reconcile, and the wait until the next.
    fn reconcile(&mut self, mishap: Mishap) {
        let status = if mishap == Mishap::StaleAction { self.older.clone() } else { self.stored.clone() };
        let run = current_run(&self.subject, &status, &self.policy, self.now);
        let observation = match self.last_seen.take() {
            Some((name, seen @ Observation::Seen(_)))
                if mishap == Mishap::StaleWorkload && name == run.name =>
            {
                seen
            }
            _ => self.look(&run.name, run.stage),
        };
        self.last_seen = Some((run.name.clone(), observation.clone()));
        let mut decision = decide(&self.subject, &status, observation, &self.policy, self.now);
        // The reconciler rereads an action whose copy it has reason to doubt before it creates.
        if decision.effect == Some(Effect::Launch) && status == self.stored {
            assert!(
                status.next_attempt_at.as_ref().is_none_or(|due| due.0 <= self.now),
                "a pause was cut short"
            );
            let answer = self.create(&run.name, mishap);
            decision = decide(&self.subject, &decision.status, answer, &self.policy, self.now);
        }
        let mut pause = Duration::from_secs(1);
        if mishap != Mishap::Crash && status == self.stored {
            self.store(decision.status);
            // Stands for the watch, which tells of any change to a live workload.
            let watched = self.pods.values().any(|pod| pod.stopped.is_none()) || mishap == Mishap::LostReply;
            let watch_event = watched.then(|| after(self.now, Duration::from_secs(30)));
            match decision.wake_at.into_iter().chain(watch_event).min() {
                Some(_) if mishap == Mishap::EarlyWake => {}
                Some(wake) => pause = Duration::try_from(wake.duration_since(self.now)).unwrap(),
                None => assert!(self.stored.is_final(), "nothing would ever wake {:?}", self.stored),
            }
        }
        self.now = after(self.now, pause);
    }

    fn store(&mut self, status: TaskActionStatus) {
        assert!(status.attempts >= self.stored.attempts);
        self.older = std::mem::replace(&mut self.stored, status);
        let run = current_run(&self.subject, &self.stored, &self.policy, self.now);
        let is_released = |name: &&String| {
            cleanup(&self.stored, &run, &Run { name: (*name).clone(), ..run.clone() }).release
        };
        for name in self.pods.keys().filter(is_released) {
            let recorded = self.stored.attempt_history.iter().any(|record| record.workload == *name);
            assert!(
                recorded || self.stored.is_final() || self.pods.len() > 16,
                "{name} was released unrecorded"
            );
        }
    }

    fn run_to_the_end(&mut self, mishaps: &[Mishap]) {
        let mut mishaps = mishaps.iter().copied();
        for _ in 0..20_000 {
            if self.stored.is_final() {
                let late = decide(&self.subject, &self.stored, Observation::Absent, &self.policy, self.now);
                return assert_eq!((late.status, late.effect), (self.stored.clone(), None), "reopened");
            }
            self.reconcile(mishaps.next().unwrap_or(Mishap::None));
        }
        panic!("never ended: {:?}", self.stored);
    }
}

fn mishaps(kinds: &'static [Mishap]) -> impl Strategy<Value = Vec<Mishap>> {
    vec(prop_oneof![Just(Mishap::None), proptest::sample::select(kinds)], 0..150)
}

const HARMLESS: [Mishap; 4] = [Mishap::Crash, Mishap::StaleWorkload, Mishap::StaleAction, Mishap::EarlyWake];
const ALL: [Mishap; 5] =
    [Mishap::Crash, Mishap::LostReply, Mishap::StaleWorkload, Mishap::StaleAction, Mishap::EarlyWake];
const TROUBLES: [Trouble; 6] = [
    Trouble::CreatesFail,
    Trouble::QuotaFull,
    Trouble::ReadsFail,
    Trouble::PodsEvicted,
    Trouble::NodeDead,
    Trouble::TaskCrashes,
];

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn trouble_within_the_budget_costs_no_action(
        at_launch in proptest::sample::select(&[Trouble::CreatesFail, Trouble::QuotaFull, Trouble::PodsEvicted]),
        launch_seconds in 0..=120i64,
        (outage_start, outage_seconds) in (400..1000i64, 0..900i64),
        (eviction_start, eviction_seconds) in (2400..2900i64, 0..=120i64),
        mishaps in mishaps(&HARMLESS),
    ) {
        let mut world = World::new(vec![
            (at_launch, 0..launch_seconds),
            (Trouble::ReadsFail, outage_start..outage_start + outage_seconds),
            (Trouble::PodsEvicted, eviction_start..eviction_start + eviction_seconds),
        ]);
        world.run_to_the_end(&mishaps);
        let status = &world.stored;
        prop_assert_eq!((status.reason(), status.attempts, status.system_failures), ("Completed", 1, 0));
        prop_assert_eq!(world.pods.len(), 1 + usize::try_from(status.relaunches).unwrap());
    }

    #[test]
    fn trouble_without_end_leads_to_a_final_state(
        trouble in proptest::sample::select(&TROUBLES),
        mishaps in mishaps(&ALL),
    ) {
        let mut world = World::new(vec![(trouble, 0..i64::MAX)]);
        world.run_to_the_end(&mishaps);
        let error = world.stored.error_state.unwrap();
        let expected = match trouble {
            Trouble::QuotaFull => ("QueueTimeout", ErrorKind::User),
            Trouble::NodeDead => ("WorkloadUnconfirmed", ErrorKind::System),
            Trouble::TaskCrashes => ("Exit", ErrorKind::User),
            _ => ("MaxSystemFailuresExceeded", ErrorKind::System),
        };
        prop_assert_eq!((error.code.as_str(), error.kind.unwrap()), expected);
    }

    #[test]
    fn any_mix_of_trouble_ends_with_every_workload_accounted_for(
        troubles in vec((proptest::sample::select(&TROUBLES), 0..4000i64, 0..2000i64), 0..8),
        mishaps in mishaps(&ALL),
    ) {
        let mut world = World::new(troubles.into_iter().map(|(kind, from, length)| (kind, from..from + length)).collect());
        world.run_to_the_end(&mishaps);
        prop_assert!(world.pods.len() <= usize::try_from(world.stored.attempts + world.stored.relaunches).unwrap());
    }
}
