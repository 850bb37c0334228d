mod admission;
mod arrays;
mod case;
mod cleanup;
mod controls;
mod members;
mod names;
mod scenarios;
mod shards;
mod simulation;
mod starting;
mod stopping;
mod targets;
mod verdicts;
mod world;

use proptest::{prelude::ProptestConfig, test_runner::RngSeed};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}
