use proptest::prelude::*;
use regex::Regex;

use crate::{Action, is_workload_name, name::workload_name};

fn named(name: &str, uid: &str) -> Action {
    Action {
        name: name.to_owned(),
        uid: uid.to_owned(),
        ..Action::default()
    }
}

/// A new release must find the workloads of the last.
#[test]
fn names_never_change() {
    let train = named("train", "5f0c7a52-3c1e-4d8e-9a57-0b6f3e2d1c44");
    assert_eq!(workload_name(&train, 1, 0, "local"), "train-0");
    assert_eq!(workload_name(&train, 3, 0, "local"), "train-2");
    assert_eq!(workload_name(&train, 1, 0, "east"), "train-0-8f2e5bfb3a");
    assert_eq!(workload_name(&train, 1, 1, "local"), "train-0-67c2edcf17");
}

#[test]
fn names_are_legal_and_distinct() {
    let legal = Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$").unwrap();
    proptest!(super::seeded(), |(name in "[a-z]{235}([.-][a-z]){0,9}", attempt in 1..200, launch in 1..30)| {
        let action = name.clone();
        let names = [("one", 0), ("one", launch), ("one", launch + 1), ("two", launch)]
            .map(|(uid, launch)| workload_name(&named(&name, uid), attempt, launch, "local"));
        for (index, name) in names.iter().enumerate() {
            prop_assert!(name.len() <= 253 && legal.is_match(name), "{name}");
            let copy = name.clone() + "-copy";
            prop_assert!(is_workload_name(&action, name) && !is_workload_name(&action, &copy));
            prop_assert!(!names[..index].contains(name));
        }
    });
}
