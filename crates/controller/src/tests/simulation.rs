//! Two replicas and dozens of actions with mixed features, under seeded crashes, partitions, late watches, failed
//! requests, edits and deletes.

mod promises;
mod world;

use std::{sync::Arc, thread, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use taskaction_plugin::Plugin;
use taskaction_testbed::{
    fake_api::FakeApi,
    spec::{Edit, manifest, shell},
    wait::now,
};
use tokio::time::sleep;

use self::world::World;
use super::replica::Replica;

const ACTIONS: usize = 24;
const TICK: Duration = Duration::from_secs(1);
const TICKS_WITH_FAULTS: usize = 150;
const TICKS_TO_END: usize = 1200;
/// Every action with one of these concurrency keys has the same limit.
const LIMITS: [(&str, usize); 2] = [("one", 1), ("two", 2)];

const PARALLELISM: usize = 2;
/// Each meets a case that few seeds do.
const SEEDS_OF_RARE_CASES: [u64; 9] = [
    17,          // An action that has a slot is given another key.
    22,          // An action is created again while its Pod terminates.
    26,          // A 429 hides whether a launch may go on.
    63,          // An action is aborted while its create is held.
    255,         // An action gets another slot while a former leader's create is held.
    253_402_781, // In these three, a new leader meets a deleted child before its array or its Pod.
    910_647_204,
    58_925_149,
    308_861_661, // A deleted child's Pod succeeds behind a late watch.
];

/// How bad one run is. A milder one can be held to more promises.
#[derive(Clone, Copy)]
struct Trouble {
    may_crash: bool,
    /// Otherwise the server only throttles.
    has_errors: bool,
}

/// What a seed has much of. Some faults need a coincidence that an even mix would hardly ever bring.
#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Even,
    /// More jobs are due than their service may be sent at once.
    Jobs,
    /// Pods run long, so the quota is mostly full, and actions are edited while they wait for it.
    FullQuota,
    /// One target's webhook denies some Pods and holds others for longer than a takeover lasts.
    SlowWebhook,
}

impl Theme {
    fn of(seed: u64) -> Self {
        match seed % 8 {
            2 => Self::Jobs,
            3 | 6 => Self::FullQuota,
            7 => Self::SlowWebhook,
            _ => Self::Even,
        }
    }
}

fn any_concurrency(dice: &mut Rng) -> Value {
    let (key, limit) = LIMITS[dice.usize(..LIMITS.len())];
    json!({"key": key, "limit": limit})
}

fn any_spec(theme: Theme, dice: &mut Rng) -> Value {
    if dice.u8(..6) < if theme == Theme::Jobs { 4 } else { 1 } {
        return json!({"sleep": "1s"});
    }
    let padding = "x".repeat(if dice.u8(..8) == 0 { 17_000 } else { 1 });
    let mut spec = shell(&padding)
        .with("priority", dice.i32(-1..3))
        .with("retries", dice.u8(..3))
        .with("suspend", dice.u8(..8) == 0);
    if dice.u8(..4) > u8::from(theme != Theme::Even) {
        spec = spec.with("concurrency", any_concurrency(dice));
    }
    if dice.u8(..6) == 0 {
        spec = spec.with(
            "array",
            json!({"count": dice.u8(1..7), "parallelism": PARALLELISM}),
        );
    }
    if dice.u8(..3) == 0 || theme == Theme::SlowWebhook {
        spec = spec.with("targets", ["east", "local"]);
    }
    spec
}

fn delete(api: &FakeApi, action: &Value) {
    if action["metadata"]["deletionTimestamp"].is_null() {
        let name = action["metadata"]["name"].as_str().unwrap();
        api.apply(
            "taskactions",
            name,
            &json!({"metadata": {"deletionTimestamp": now()}}),
        );
    }
}

/// What a user does to an action, or creates it if there is none.
fn meddle(World { api, theme, .. }: &World, dice: &mut Rng) {
    let children = api
        .list("taskactions")
        .into_iter()
        .filter(|it| it["spec"]["arrayPart"].is_object());
    if let Some(child) = dice
        .choice(children.collect::<Vec<_>>())
        .filter(|_| dice.u8(..6) == 0)
    {
        return delete(api, &child);
    }
    let mut name = format!("task{}", dice.usize(..ACTIONS));
    if *theme == Theme::FullQuota && dice.bool() {
        let mut waiters = api.list("taskactions");
        waiters.retain(|it| it["status"]["waiting"]["cause"] == "Quota" && it["spec"]["arrayPart"].is_null());
        if let Some(waiter) = dice.choice(waiters) {
            waiter["metadata"]["name"].as_str().unwrap().clone_into(&mut name);
        }
    }
    let action = api.get("taskactions", &name);
    let spec = &action["spec"];
    let change = match dice.u8(..8) {
        _ if action.is_null() => manifest(&name, &any_spec(*theme, dice)),
        0 | 1 if action["metadata"]["deletionTimestamp"].is_null() => {
            json!({"metadata": {"deletionTimestamp": now()}})
        }
        2 => json!({"spec": {"abort": true}}),
        3 | 4 if spec["template"].is_object() => json!({"spec": {"suspend": spec["suspend"] != true}}),
        5 | 6 if spec["concurrency"].is_object() => json!({"spec": {"concurrency": any_concurrency(dice)}}),
        _ => json!({"spec": {"priority": dice.i32(-1..3)}}),
    };
    // The server raises it for each change of the spec.
    let generation = action["metadata"]["generation"].as_i64().unwrap_or(0) + 1;
    api.apply(
        "taskactions",
        &name,
        &change.with("metadata.generation", generation),
    );
    // A deleted action often comes straight back, while its Pod is still terminating.
    if api.get("taskactions", &name).is_null() && dice.bool() {
        api.apply("taskactions", &name, &manifest(&name, spec));
    }
}

/// A replica, and its own way to the API server.
struct Seat {
    connection: FakeApi,
    replica: Replica,
}

impl Seat {
    fn new(world: &Arc<World>, trouble: Trouble, dice: &mut Rng) -> Self {
        let connection = world.api.connection();
        world.set_faults(&connection, 10, trouble);
        world.fail_next_lists(dice.u8(..12));
        let plugin: Arc<dyn Plugin> = world.clone();
        let replica = Replica::start(
            &connection,
            &["east"],
            Some(&plugin),
            Some(dice.u64(..).to_string()),
        );
        Self { connection, replica }
    }
}

/// What happens to the operator in one tick. It is mostly nothing.
async fn disturb(world: &Arc<World>, seats: &mut Vec<Seat>, trouble: Trouble, dice: &mut Rng) {
    let leader = seats.iter().position(|seat| seat.replica.is_leading());
    let chosen = leader
        .filter(|_| dice.u8(..4) > 0)
        .unwrap_or_else(|| dice.usize(..seats.len()));
    match dice.u8(..60) {
        0..3 => {
            let Seat { replica, .. } = seats.remove(chosen);
            if dice.bool() || !trouble.may_crash {
                replica.stop().await;
            } else {
                drop(replica);
            }
            seats.push(Seat::new(world, trouble, dice));
        }
        3 => seats[chosen].replica.reload().await,
        4 if trouble.may_crash && trouble.has_errors => {
            world.set_faults(&seats[chosen].connection, 100, trouble);
        }
        5..8 => {
            for seat in seats {
                world.set_faults(&seat.connection, 10, trouble);
            }
        }
        8..14 => {
            let delay = Duration::from_millis(dice.u64(..6000)) * dice.u32(..2);
            seats[dice.usize(..2)].connection.set_watch_delay(delay);
        }
        _ => {}
    }
}

/// Returns every change that the server saw, and the first promise that was broken.
async fn simulate(seed: u64) -> (String, Result<(), String>) {
    fastrand::seed(seed);
    let mut dice = Rng::with_seed(seed);
    let world = Arc::new(World::new(Theme::of(seed), dice.fork()));
    let api = &world.api;
    let trouble = Trouble {
        may_crash: dice.bool(),
        has_errors: dice.u8(..3) > 0,
    };
    let mut seats: Vec<_> = (0..2).map(|_| Seat::new(&world, trouble, &mut dice)).collect();
    for _ in 0..ACTIONS {
        meddle(&world, &mut dice);
    }
    for _ in 0..TICKS_WITH_FAULTS {
        disturb(&world, &mut seats, trouble, &mut dice).await;
        if dice.bool() {
            meddle(&world, &mut dice);
        }
        world.tick();
        sleep(TICK).await;
    }
    for Seat { connection, .. } in &seats {
        world.set_faults(connection, 0, trouble);
        connection.set_watch_delay(Duration::ZERO);
    }
    for action in api
        .list("taskactions")
        .iter()
        .filter(|it| it["spec"]["suspend"] == true)
    {
        let name = action["metadata"]["name"].as_str().unwrap();
        let resume = json!({"metadata": {"generation": i32::MAX}, "spec": {"suspend": false}});
        api.apply("taskactions", name, &resume);
    }
    for _ in 0..TICKS_TO_END {
        if promises::everything_has_ended(api).is_ok() {
            break;
        }
        world.tick();
        sleep(TICK).await;
    }
    let mut history = api.history();
    if world.theme == Theme::SlowWebhook {
        history = promises::without_unforeseeable_pods(history);
    }
    let kept = promises::held_throughout(&history, trouble)
        .and_then(|()| promises::held_for_items(&history))
        .and_then(|()| promises::held_for_announcements(&history, trouble))
        .and_then(|()| promises::everything_has_ended(api));
    (promises::timeline(api), kept)
}

/// On a thread of its own, which has its own clock and its own random numbers.
fn run(seed: u64) -> (String, Result<(), String>) {
    let on_a_paused_clock = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(simulate(seed))
    };
    thread::spawn(on_a_paused_clock).join().unwrap()
}

/// `SEEDS="7 8"` takes the place of the fixed seeds.
#[test]
fn the_promises_hold_and_everything_ends_once_the_faults_stop() {
    let chosen =
        std::env::var("SEEDS").map(|all| all.split_whitespace().map(|it| it.parse().unwrap()).collect());
    let seeds: Vec<u64> = chosen.unwrap_or_else(|_| (0..16).chain(SEEDS_OF_RARE_CASES).collect());
    let failure = |seed| {
        let (timeline, kept) = run(seed);
        let broken = kept.err()?;
        eprintln!("seed {seed}:\n{timeline}");
        Some(format!("make simulate SEEDS={seed}: {broken}"))
    };
    let share = seeds
        .len()
        .div_ceil(thread::available_parallelism().unwrap().get());
    let failures: Vec<_> = thread::scope(|scope| {
        let start =
            |seeds: Vec<u64>| scope.spawn(move || seeds.into_iter().filter_map(failure).collect::<Vec<_>>());
        let threads: Vec<_> = seeds.chunks(share).map(<[_]>::to_vec).map(start).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [12, 13] {
        let [(first, _), (second, _)] = [seed; 2].map(run);
        let difference = first
            .lines()
            .zip(second.lines())
            .find(|(left, right)| left != right);
        assert!(first == second, "{difference:?}");
    }
}
