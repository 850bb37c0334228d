use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use taskaction_api::{Concurrency, Key, Timestamp};

use crate::{
    Action, QuotaRefusal, Rank, Snapshot,
    admission::{Admission, Claims, Destination, Headroom, LiveWork, Slot, SlotClaims, Want, claims},
};

fn name(name: &str) -> Key {
    Key::new("ml", name)
}

fn slot() -> Slot {
    Slot::new("k", "uid")
}

fn holds() -> Claims {
    of_slots(SlotClaims {
        held: [slot()].into(),
        ..SlotClaims::default()
    })
}

fn wants(limit: usize, priority: i32) -> Claims {
    let rank = Rank::new(priority, Timestamp::UNIX_EPOCH);
    of_slots(SlotClaims {
        wanted: Some(Want {
            slot: slot(),
            limit,
            rank,
        }),
        ..SlotClaims::default()
    })
}

fn of_slots(slots: SlotClaims) -> Claims {
    Claims {
        slots,
        candidate: None,
    }
}

fn there() -> Destination {
    Destination {
        target: "local".into(),
        namespace: "ml".into(),
    }
}

/// Each method returns the actions that it has woken.
#[derive(Default)]
struct Gate(Admission);

impl Gate {
    fn restore(
        &mut self,
        found: impl IntoIterator<Item = (Key, Claims)>,
        is_complete: fn(&str) -> bool,
    ) -> Vec<Key> {
        self.0
            .restore(found, is_complete, |_, _| Some((there(), true)), Instant::now());
        self.0.take_woken()
    }

    fn update(&mut self, action: &Key, claims: Claims) -> Vec<Key> {
        self.0.update(action, claims, Instant::now());
        self.0.take_woken()
    }

    fn free_cpus(&mut self, count: u128) -> Vec<Key> {
        let room = Headroom {
            version: count.to_string(),
            free: [("cpu".to_owned(), count * 1_000_000_000)].into(),
            is_scoped: false,
        };
        self.0.quota_changed(&there(), Instant::now());
        let due = self.0.next_due().unwrap();
        self.0
            .wake_due(|_| [("team".to_owned(), room.clone())].into(), due);
        self.0.take_woken()
    }
}

/// The claims of an action whose status says that it waits for a quota.
fn refused(uid: &str, priority: i32, message: &str) -> Claims {
    let since = "2030-01-01T00:00:00Z";
    let progressing = json!({"type": "Progressing", "status": "True", "reason": "Queued", "message": message, "lastTransitionTime": since});
    let status = json!({"conditions": [progressing], "waiting": {"cause": "Quota", "since": since}});
    let snapshot = Snapshot {
        action: Some(Action {
            uid: uid.to_owned(),
            priority,
            ..Action::default()
        }),
        status: serde_json::from_value(status).unwrap(),
        ..Snapshot::default()
    };
    claims(&snapshot, &[], |_| true)
}

#[test]
fn the_line_for_a_quota_is_built_from_statuses_and_follows_them() {
    let by_the_server =
        r#"pods "a" is forbidden: exceeded quota: team, requested: cpu=2, used: cpu=4, limited: cpu=4"#;
    let by_us = QuotaRefusal::behind_others(&("team".to_owned(), [("cpu".to_owned(), 1_500_000_000)].into()));
    let mut gate = Gate::default();
    let found = [
        (name("low"), refused("1", 0, by_the_server)),
        (name("high"), refused("2", 9, &by_us)),
        (name("left"), refused("3", 5, by_the_server)),
        (name("replaced"), refused("4", 5, by_the_server)),
    ];
    gate.restore(found, |_| true);
    let position = |gate: &Gate| gate.0.places()[&name("low")].position;
    assert_eq!((gate.free_cpus(1), position(&gate)), (vec![], 4));
    gate.update(&name("left"), Claims::default());
    gate.update(&name("replaced"), refused("successor", 5, ""));
    assert_eq!((gate.free_cpus(3), position(&gate)), (vec![name("high")], 2));
    assert_eq!(gate.free_cpus(4), [name("low")]);
}

#[test]
fn slots_go_by_priority_to_those_whose_own_limit_has_room() {
    let mut slots = Gate::default();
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
    assert!(
        slots.0.has_slot(&name("a"), &slot()) && !slots.0.has_slot(&name("a"), &Slot::new("k", "successor"))
    );
}

#[test]
fn nothing_is_granted_in_a_namespace_until_it_has_been_counted() {
    let mut slots = Gate::default();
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
        let SlotClaims { held, wanted, .. } = claims(&snapshot, &live_work, |target| target != "dark").slots;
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
        let mut slots = Gate::default();
        slots.restore([], |_| true);
        let mut claimants = BTreeSet::new();
        for (action, step, priority) in steps {
            let action = name(&action.to_string());
            let claims = match step {
                0 => Claims::default(),
                1 if slots.0.has_slot(&action, &slot()) => holds(),
                _ => wants(limit, priority),
            };
            if step == 0 { claimants.remove(&action) } else { claimants.insert(action.clone()) };
            slots.update(&action, claims);
            let holders = (0..12).filter(|action| slots.0.has_slot(&name(&action.to_string()), &slot())).count();
            prop_assert_eq!(holders, limit.min(claimants.len()));
        }
    }
}
