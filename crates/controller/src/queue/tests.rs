use super::*;

fn state(limit: usize, keys: &str) -> Schedule {
    let mut state = Schedule {
        limit,
        ..Schedule::default()
    };
    keys.split(' ').for_each(|text| state.add(&key(text)));
    state
}

fn key(text: &str) -> Key {
    Key::new(&text[..1], text)
}

fn drain(state: &mut Schedule, now: Instant) -> String {
    std::iter::from_fn(|| state.take(now))
        .map(|key| key.name)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn namespaces_take_turns_and_a_key_waits_once() {
    assert_eq!(
        drain(&mut state(99, "a1 a2 a1 a3 b1 c1 b2"), Instant::now()),
        "a1 b1 c1 a2 b2 a3"
    );
}

#[test]
fn one_namespace_cannot_take_every_slot() {
    let mut state = state(4, "a1 a2 a3 a4 a5");
    let now = Instant::now();
    assert_eq!(drain(&mut state, now), "a1 a2 a3");
    state.add(&key("b1"));
    state.add(&key("c1"));
    assert_eq!(drain(&mut state, now), "b1");
}

#[test]
fn a_namespaces_large_actions_are_served_one_at_a_time_and_hold_up_no_others() {
    let mut state = state(9, "a1 a2 a3 b1");
    let now = Instant::now();
    for name in drain(&mut state, now).split(' ') {
        state.done(&key(name), None, true);
    }
    "a1 a2 a3 a4 a5 b1"
        .split(' ')
        .for_each(|name| state.add(&key(name)));
    assert_eq!(drain(&mut state, now), "a1 a4 b1 a5");

    // It has been deleted, and so leaves its lane.
    state.done(&key("a1"), None, false);
    assert_eq!(drain(&mut state, now), "a2");
    state.add(&key("a1"));
    assert_eq!(drain(&mut state, now), "a1");

    state.done(&key("a2"), None, false);
    assert_eq!(drain(&mut state, now), "a3");
    "a1 a3 a4 a5 b1"
        .split(' ')
        .for_each(|name| state.done(&key(name), None, false));
    assert!(state.large.is_empty() && state.lanes.is_empty() && state.running == 0);
}

#[test]
fn a_large_action_that_launches_or_is_slow_lets_the_next_be_served() {
    let queue = Queue::new(9);
    let now = Instant::now();
    "a1 a2 a3".split(' ').for_each(|name| queue.add_large(&key(name)));
    let served = || drain(&mut queue.state.lock(), now);
    assert_eq!(served(), "a1");
    queue.mark_launching(&key("a1"));
    assert_eq!(served(), "a2");
    queue.mark_slow(&key("a2"));
    assert_eq!(served(), "a3");
}

#[test]
fn a_key_that_turns_out_large_while_it_runs_gives_back_the_slot_that_it_took() {
    let queue = Queue::new(9);
    let now = Instant::now();
    queue.add(&key("a1"));
    assert_eq!(drain(&mut queue.state.lock(), now), "a1");
    "a1 a2".split(' ').for_each(|name| queue.add_large(&key(name)));
    let mut state = queue.state.lock();
    state.done(&key("a1"), None, true);
    assert_eq!((drain(&mut state, now).as_str(), state.lanes.len()), ("a2", 1));
}

#[test]
fn a_change_during_a_reconcile_brings_another_after_it() {
    let mut state = state(9, "a1");
    let now = Instant::now();
    assert_eq!(drain(&mut state, now), "a1");
    state.add(&key("a1"));
    assert_eq!(drain(&mut state, now), "");
    state.done(&key("a1"), None, false);
    assert_eq!(drain(&mut state, now), "a1");
    state.done(&key("a1"), None, false);
    assert!(state.keys.is_empty() && state.lanes.is_empty());
}

#[test]
fn a_low_priority_key_waits_for_other_work_to_end_or_for_its_deadline() {
    let mut state = state(9, "a1 a2");
    let earlier = Instant::now();
    let now = earlier + postponed::LONGEST_WAIT;
    for (name, since) in [("b1", earlier), ("b2", now), ("b3", now)] {
        state.postponed.push(&key(name), since);
    }
    assert_eq!(drain(&mut state, now), "a1 b1 a2");
    state.done(&key("a1"), None, false);
    assert_eq!(drain(&mut state, now), "");
    state.done(&key("a2"), None, false);
    state.with_pending_status.insert(key("a2"));
    assert_eq!(drain(&mut state, now), "");
    state.with_pending_status.clear();
    assert_eq!(drain(&mut state, now), "b2 b3");
}

#[test]
fn a_low_priority_key_does_not_wait_for_a_reconcile_that_is_not_urgent() {
    let (queue, now) = (Queue::new(9), Instant::now());
    let served = || drain(&mut queue.state.lock(), now);
    for (urgent, postponed) in [("a1", "b1"), ("a1", "b2")] {
        queue.add(&key(urgent));
        queue.state.lock().postponed.push(&key(postponed), now);
        assert_eq!(served(), urgent);
        queue.mark_not_urgent(&key(urgent));
        assert_eq!(served(), postponed);
        queue.state.lock().done(&key(urgent), None, false);
    }
}

#[test]
fn a_low_priority_key_is_served_behind_a_namespace_that_is_stuck() {
    let mut state = state(4, "a1 a2 a3 a4");
    let now = Instant::now();
    let due = now + postponed::LONGEST_WAIT;
    state.postponed.push(&key("b1"), now);
    state.set_timer(&key("c1"), Some(now + LONGEST_TIMER));
    assert_eq!(
        (drain(&mut state, now).as_str(), state.next_due()),
        ("a1 a2 a3", Some(due))
    );
    assert_eq!(drain(&mut state, due), "b1");
}

#[test]
fn the_latest_timer_replaces_the_last() {
    let mut state = state(9, "a1");
    let now = Instant::now();
    let at = |seconds| now + Duration::from_secs(seconds);
    for due in [5, 9] {
        state.add(&key("a1"));
        assert_eq!(drain(&mut state, now), "a1");
        state.done(&key("a1"), Some(at(due)), false);
    }
    assert_eq!(
        (drain(&mut state, at(8)), drain(&mut state, at(9))),
        (String::new(), "a1".to_owned())
    );
}

#[test]
fn the_backlog_gives_way_to_changes_and_is_not_starved_by_them() {
    let mut state = state(1, "a0 a1 a2 a3 a4 a5 a6 a7 a8 a9");
    state.backlog = vec![(key("b1"), false), (key("b0"), false)];
    let served = std::iter::from_fn(|| {
        let key = state.take(Instant::now())?;
        state.done(&key, None, false);
        Some(key.name)
    });
    assert_eq!(
        served.collect::<Vec<_>>().join(" "),
        "a0 a1 a2 a3 a4 a5 a6 a7 a8 b0 a9 b1"
    );
}
