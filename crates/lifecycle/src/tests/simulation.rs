//! Runs whole actions in the model of `world`, under random faults.

use std::ops::Range;

use proptest::{collection::vec, prelude::*, sample::select};
use taskaction_api::ErrorKind;

use super::world::{Mishap, Trouble, World};

const TARGETS: [&[&str]; 2] = [&[], &["east", "local"]];
const HARMLESS: [Mishap; 3] = [Mishap::Crash, Mishap::LostWriteReply, Mishap::EarlyWake];
const MISHAPS: [Mishap; 4] = [
    Mishap::Crash,
    Mishap::LostWriteReply,
    Mishap::EarlyWake,
    Mishap::LostCreateReply,
];
const FATAL: [Trouble; 6] = [
    Trouble::CreatesFail,
    Trouble::QuotaFull,
    Trouble::ReadsFail,
    Trouble::PodsEvicted,
    Trouble::NodeDead,
    Trouble::TaskCrashes,
];
const SURVIVABLE: [Trouble; 4] = [
    Trouble::FirstTargetFull,
    Trouble::FirstTargetHasNoNode,
    Trouble::ActionWatchLate,
    Trouble::WorkloadWatchLate,
];

fn mishaps(kinds: &'static [Mishap]) -> impl Strategy<Value = Vec<Mishap>> {
    vec(prop_oneof![Just(Mishap::None), select(kinds)], 0..150)
}

/// Spans of any trouble. Half begin at once, since most can go wrong during a launch.
fn troubles() -> impl Strategy<Value = Vec<(Trouble, Range<i64>)>> {
    let kinds = select([&FATAL[..], &SURVIVABLE, &[Trouble::Suspended]].concat());
    let span = prop_oneof![(0..3i64, 0..9i64), (0..4000i64, 0..2000i64)];
    vec(
        (kinds, span).prop_map(|(kind, (from, length))| (kind, from..from + length)),
        0..8,
    )
}

fn run_to_the_end(world: &mut World, mishaps: &[Mishap]) {
    let mut mishaps = mishaps.iter().copied();
    for _ in 0..20_000 {
        world.reconcile(mishaps.next().unwrap_or_default());
        assert!(!world.ran_twice, "two live workloads: {:?}", world.stored);
        let is_unconfirmed = world
            .stored
            .error_state
            .as_ref()
            .is_some_and(|it| it.code == "WorkloadUnconfirmed");
        if world.stored.is_final() && (world.is_cleaned_up() || (world.stores_handle && is_unconfirmed)) {
            return;
        }
    }
    panic!("it never ended, or something outlived it: {:?}", world.stored);
}

/// The write that leaves `east` is applied but not confirmed, so the cached action still names `east`.
#[test]
fn without_a_live_read_after_a_failed_write_a_task_would_run_twice() {
    for skips_live_reads in [false, true] {
        let troubles = vec![
            (Trouble::FirstTargetFull, 0..2),
            (Trouble::ActionWatchLate, 0..3),
            (Trouble::WorkloadWatchLate, 0..99),
        ];
        let mut world = World::new(&["east", "local"], troubles);
        world.skips_live_reads = skips_live_reads;
        for mishap in [
            Mishap::None,
            Mishap::LostWriteReply,
            Mishap::LostCreateReply,
            Mishap::None,
            Mishap::None,
        ] {
            world.reconcile(mishap);
        }
        assert_eq!(world.ran_twice, skips_live_reads);
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn trouble_within_the_budget_costs_no_action(
        targets in select(&TARGETS),
        at_launch in select(&[Trouble::CreatesFail, Trouble::QuotaFull, Trouble::PodsEvicted]),
        throughout in select(&SURVIVABLE),
        launch_seconds in 0..=120i64,
        (outage_start, outage_seconds) in (600..1000i64, 0..900i64),
        (eviction_start, eviction_seconds) in (2400..2900i64, 0..=120i64),
        mishaps in mishaps(&HARMLESS),
    ) {
        let mut world = World::new(targets, vec![
            (throughout, 0..i64::MAX),
            (at_launch, 0..launch_seconds),
            (Trouble::ReadsFail, outage_start..outage_start + outage_seconds),
            (Trouble::PodsEvicted, eviction_start..eviction_start + eviction_seconds),
        ]);
        run_to_the_end(&mut world, &mishaps);
        let status = &world.stored;
        prop_assert_eq!((status.reason(), status.attempts, status.system_failures), ("Completed", 1, 0));
        prop_assert_eq!(world.workloads.len(), status.attempt_history.len());
    }

    #[test]
    fn trouble_without_end_leads_to_a_final_state(trouble in select(&FATAL), mishaps in mishaps(&MISHAPS)) {
        let mut world = World::new(&[], vec![(trouble, 0..i64::MAX)]);
        run_to_the_end(&mut world, &mishaps);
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
    fn any_mix_of_trouble_ends_with_no_overlap_and_nothing_left_running(
        targets in select(&TARGETS),
        stores_handle: bool,
        troubles in troubles(),
        mishaps in mishaps(&MISHAPS),
    ) {
        let mut world = World::new(targets, troubles);
        world.stores_handle = stores_handle;
        run_to_the_end(&mut world, &mishaps);
    }
}
