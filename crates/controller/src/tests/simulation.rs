//! Dozens of actions with mixed features, under seeded crashes, failed requests, edits and deletes.
//!
//! A seed fixes the actions, the faults and the controller's jitter. It does not fix the order of hash maps, so a replay
//! is close and not exact.

mod promises;
mod world;

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use taskaction_testbed::{
    spec::{Edit, manifest, shell},
    wait::now,
};
use tokio::time::sleep;

use self::world::World;
use super::rig::Rig;

const ACTIONS: usize = 24;
const TICK: Duration = Duration::from_secs(1);
const TICKS_WITH_FAULTS: usize = 120;
const TICKS_TO_END: usize = 1200;
/// Every action with one of these concurrency keys has the same limit.
const LIMITS: [(&str, usize); 2] = [("one", 1), ("two", 2)];

/// How bad one run is. A milder one can be held to more promises.
#[derive(Clone, Copy)]
struct Trouble {
    may_crash: bool,
    /// Otherwise the server only throttles.
    has_errors: bool,
}

fn any_concurrency(dice: &mut Rng) -> Value {
    let (key, limit) = LIMITS[dice.usize(..LIMITS.len())];
    json!({"key": key, "limit": limit})
}

fn any_spec(dice: &mut Rng) -> Value {
    if dice.u8(..6) == 0 {
        return json!({"sleep": "1s"});
    }
    let padding = "x".repeat(if dice.u8(..8) == 0 { 17_000 } else { 1 });
    let mut spec = shell(&padding)
        .with("priority", dice.i32(-1..3))
        .with("retries", dice.u8(..3))
        .with("suspend", dice.u8(..8) == 0);
    if dice.u8(..4) > 0 {
        spec = spec.with("concurrency", any_concurrency(dice));
    }
    if dice.u8(..3) == 0 {
        spec = spec.with("targets", ["east", "local"]);
    }
    spec
}

/// What a user does to an action, or creates it if there is none.
fn meddle(rig: &Rig, dice: &mut Rng) {
    let name = format!("task{}", dice.usize(..ACTIONS));
    let action = rig.api.get("taskactions", &name);
    let spec = &action["spec"];
    let change = match dice.u8(..8) {
        _ if action.is_null() => manifest(&name, &any_spec(dice)),
        0 | 1 if action["metadata"]["deletionTimestamp"].is_null() => {
            json!({"metadata": {"deletionTimestamp": now()}})
        }
        2 => json!({"spec": {"abort": true}}),
        3 | 4 if spec["template"].is_object() => json!({"spec": {"suspend": spec["suspend"] != true}}),
        5 | 6 if spec["concurrency"].is_object() => json!({"spec": {"concurrency": any_concurrency(dice)}}),
        _ => json!({"spec": {"priority": dice.i32(-1..3)}}),
    };
    rig.api.apply("taskactions", &name, &change);
    // A deleted action often comes straight back, while its Pod is still terminating.
    if rig.api.get("taskactions", &name).is_null() && dice.bool() {
        rig.api.apply("taskactions", &name, &manifest(&name, spec));
    }
}

async fn simulate(seed: u64) -> Result<(), String> {
    fastrand::seed(seed);
    let mut dice = Rng::with_seed(seed);
    let world = Arc::new(World::new(dice.fork()));
    let mut rig = Rig {
        api: world.api.clone(),
        targets: vec!["east"],
        plugin: Some(world.clone()),
        ..Rig::default()
    };
    let trouble = Trouble {
        may_crash: dice.bool(),
        has_errors: dice.u8(..3) > 0,
    };
    world.set_faults(10, trouble);
    rig.restart();
    for _ in 0..ACTIONS {
        meddle(&rig, &mut dice);
    }
    for _ in 0..TICKS_WITH_FAULTS {
        if dice.u8(..15) == 0 {
            if dice.bool() || !trouble.may_crash {
                rig.stop().await;
            }
            world.fail_next_lists(dice.u8(..12));
            rig.restart();
        }
        if dice.bool() {
            meddle(&rig, &mut dice);
        }
        world.tick();
        sleep(TICK).await;
    }
    world.set_faults(0, trouble);
    for action in rig
        .api
        .list("taskactions")
        .iter()
        .filter(|it| it["spec"]["suspend"] == true)
    {
        let name = action["metadata"]["name"].as_str().unwrap();
        rig.api
            .apply("taskactions", name, &json!({"spec": {"suspend": false}}));
    }
    for _ in 0..TICKS_TO_END {
        if promises::everything_has_ended(&world.api).is_ok() {
            break;
        }
        world.tick();
        sleep(TICK).await;
    }
    promises::held_throughout(&world.api, trouble)
        .and_then(|()| promises::everything_has_ended(&world.api))
        .inspect_err(|_| eprintln!("seed {seed}:\n{}", promises::timeline(&world.api)))
}

/// `SEEDS="7 8"` takes the place of the fixed seeds.
#[test]
fn the_promises_hold_and_everything_ends_once_the_faults_stop() {
    let chosen =
        std::env::var("SEEDS").map(|all| all.split_whitespace().map(|it| it.parse().unwrap()).collect());
    let seeds: Vec<u64> = chosen.unwrap_or_else(|_| (0..12).collect());
    let failure = |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let broken = runtime.block_on(simulate(seed)).err()?;
        Some(format!("make simulate SEEDS={seed}: {broken}"))
    };
    let failures: Vec<_> = seeds.into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
