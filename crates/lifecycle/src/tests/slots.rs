use std::{collections::BTreeSet, time::Duration};

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use taskaction_api::{Concurrency, Key, Timestamp};

use crate::{
    Action, Rank, Snapshot,
    slots::{Claims, LiveWork, Slot, Slots, Want, claims},
};

fn name(name: &str) -> Key {
    Key::new("ml", name)
}

fn slot() -> Slot {
    Slot::new("k", "uid")
}

fn holds() -> Claims {
    Claims {
        held: [slot()].into(),
        ..Claims::default()
    }
}

fn wants(limit: usize, priority: i32) -> Claims {
    let rank = Rank::new(priority, Timestamp::UNIX_EPOCH);
    Claims {
        wanted: Some(Want {
            slot: slot(),
            limit,
            rank,
        }),
        ..Claims::default()
    }
}

#[test]
fn slots_go_by_priority_to_those_whose_own_limit_has_room() {
    let mut slots = Slots::default();
    let found = [
        (name("a"), wants(1, 0)),
        (name("b"), wants(1, 9)),
        (name("running"), holds()),
    ];
    assert_eq!(slots.restore(found, |_| true), []);
    assert_eq!(slots.update(&name("wide"), wants(2, -1)), [name("wide")]);
    assert_eq!(slots.update(&name("running"), Claims::default()), []);
    assert_eq!(slots.update(&name("wide"), Claims::default()), [name("b")]);
    assert_eq!(slots.update(&name("a"), wants(2, 0)), [name("a")]);
    assert!(slots.has(&name("a"), &slot()) && !slots.has(&name("a"), &Slot::new("k", "successor")));
}

#[test]
fn nothing_is_granted_in_a_namespace_until_it_has_been_counted() {
    let mut slots = Slots::default();
    let other = Key::new("other", "a");
    assert_eq!(slots.update(&name("a"), wants(1, 0)), []);
    assert_eq!(
        slots.restore([(other.clone(), wants(1, 0))], |namespace| namespace == "other"),
        [other]
    );
    assert_eq!(slots.restore([(name("running"), holds())], |_| true), []);
    assert_eq!(slots.update(&name("running"), Claims::default()), [name("a")]);
}

#[test]
fn claims_follow_from_status_and_work() {
    let at = |minute: u8| format!("2030-01-01T00:{minute:02}:00Z");
    let work = |uid: &str, key: &str, unseen_minutes: Option<u64>| LiveWork {
        action_uid: uid.to_owned(),
        concurrency_key: Some(key.to_owned()),
        unseen_for: unseen_minutes.map(Duration::from_mins),
    };
    let failed = |minute, target: &str, exit_code: Value| {
        let end = json!({"type": "Failed", "status": "True", "reason": "", "message": "", "lastTransitionTime": at(minute)});
        let record = json!({"attempt": 1, "workload": "a-0", "target": target, "finishedAt": at(minute), "error": {}, "exitCode": exit_code});
        json!({"conditions": [end], "attemptHistory": [record]})
    };
    let running = json!({"attemptHistory": [{"attempt": 1, "workload": "a-0", "target": "local"}]});
    for (status, live_work, expected) in [
        (json!({}), vec![], "wants"),
        (json!({"admitted": true}), vec![], "k/own"),
        (json!({"admitted": true, "admittedUnder": "k"}), vec![], "k/own"),
        (
            json!({"admitted": true, "admittedUnder": "edited"}),
            vec![],
            "wants",
        ),
        (running, vec![work("own", "edited", None)], "edited/own k/own"),
        (json!({}), vec![work("earlier", "k", None)], "k/earlier wants"),
        (json!({}), vec![work("earlier", "k", Some(14))], "k/earlier wants"),
        (json!({}), vec![work("earlier", "k", Some(15))], "wants"),
        (failed(20, "local", Value::Null), vec![], ""),
        (failed(20, "dark", Value::Null), vec![], "k/own"),
        (failed(20, "dark", json!(1)), vec![], ""),
        (failed(10, "dark", Value::Null), vec![], ""),
    ] {
        let concurrency = Some(Concurrency {
            key: "k".to_owned(),
            limit: 1,
        });
        let snapshot = Snapshot {
            action: Some(Action {
                uid: "own".to_owned(),
                concurrency,
                ..Action::default()
            }),
            status: serde_json::from_value(status.clone()).unwrap(),
            now: at(30).parse().unwrap(),
            ..Snapshot::default()
        };
        let Claims { held, wanted, .. } = claims(&snapshot, &live_work, |target| target != "dark");
        let held = held
            .iter()
            .map(|slot| format!("{}/{}", slot.concurrency_key, slot.action_uid));
        let all: Vec<_> = held.chain(wanted.map(|_| "wants".to_owned())).collect();
        assert_eq!(all.join(" "), expected, "{status} {live_work:?}");
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn no_slot_is_given_twice_or_left_free(limit in 1..5usize, steps in vec((0..12u8, 0..3u8, -2..3i32), 0..200)) {
        let mut slots = Slots::default();
        slots.restore([], |_| true);
        let mut claimants = BTreeSet::new();
        for (action, step, priority) in steps {
            let action = name(&action.to_string());
            let claims = match step {
                0 => Claims::default(),
                1 if slots.has(&action, &slot()) => holds(),
                _ => wants(limit, priority),
            };
            if step == 0 { claimants.remove(&action) } else { claimants.insert(action.clone()) };
            slots.update(&action, claims);
            let holders = (0..12).filter(|action| slots.has(&name(&action.to_string()), &slot())).count();
            prop_assert_eq!(holders, limit.min(claimants.len()));
        }
    }
}
