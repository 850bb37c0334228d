//! A standby that takes over.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use taskaction_testbed::{
    fake_api::FakeApi,
    proxy::Fault,
    spec::{Edit, as_job, manifest, shell},
    wait::{now, until},
};
use taskaction_workloads::ownership::ACTION_UID_LABEL;
use tokio::time::{Instant, sleep};

use super::{replica::Replica, rig::Rig};

/// A rig whose replica leads, and a standby with its own connection.
async fn with_a_standby() -> (Rig, FakeApi, Replica) {
    let mut rig = Rig::default();
    let start = |api: &FakeApi, name: &str| Replica::start(api, &["east"], None, Some(name.to_owned()));
    let leader = start(&rig.api, "first");
    until("it leads", || leader.is_leading()).await.unwrap();
    rig.replica = Some(leader);
    let connection = rig.api.connection();
    let standby = start(&connection, "second");
    sleep(Duration::from_secs(1)).await;
    (rig, connection, standby)
}

#[tokio::test(start_paused = true)]
async fn a_standby_whose_watches_are_late_does_not_repeat_finished_work() {
    let (mut rig, connection, standby) = with_a_standby().await;
    connection.set_watch_delay(Duration::from_secs(8));
    rig.api.apply("taskactions", "a", &manifest("a", &shell("true")));
    sleep(Duration::from_secs(3)).await;
    rig.set_pod("a-0", Some(0)).await;
    rig.reaches("Completed").await;
    rig.object("pods", "a-0", |pod| pod["metadata"]["finalizers"][0].is_null())
        .await;
    // With no Pod in sight, the first version of the action would be launched again.
    rig.api.remove("pods", "a-0");
    connection.fail_while(|request, _| {
        if request == "WATCH pods" {
            Fault::Hang
        } else {
            Fault::None
        }
    });
    rig.stop().await;
    until("it leads", || standby.is_leading()).await.unwrap();
    sleep(Duration::from_mins(1)).await;
    let requests = connection.take_requests();
    assert!(requests.iter().all(|it| it.ends_with("leases")), "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn a_create_that_outlives_the_lease_keeps_the_next_leader_on_its_target() {
    let (mut rig, connection, _standby) = with_a_standby().await;
    rig.api
        .fail_once("POST pods", Fault::Slow(Duration::from_secs(28)));
    connection.fail_while(|request, pod| {
        let is_for_east = pod["metadata"]["labels"]["taskaction.flyte.org/target"] == "east";
        if request == "POST pods" && is_for_east {
            Fault::Refuse(422)
        } else {
            Fault::None
        }
    });
    rig.api.apply(
        "taskactions",
        "a",
        &manifest("a", &shell("true").with("targets", ["east", "local"])),
    );
    sleep(Duration::from_secs(1)).await;
    rig.replica = None;
    sleep(Duration::from_mins(1)).await;
    assert_eq!(
        (rig.api.list("pods").len(), rig.status().target.as_deref()),
        (1, Some("east"))
    );
}

/// Has a webhook hold the create of `a`'s Pod for 28 s, with its sender gone, and refuse every repeat.
async fn with_a_held_create(spec: &Value) -> (Rig, Replica) {
    let (mut rig, connection, standby) = with_a_standby().await;
    rig.api
        .fail_once("POST pods", Fault::Slow(Duration::from_secs(28)));
    let has_arrived = Instant::now() + Duration::from_secs(28);
    connection.fail_while(move |request, pod| {
        let is_a_repeat = pod["metadata"]["name"] != "b-0" && Instant::now() < has_arrived;
        if request == "POST pods" && is_a_repeat {
            Fault::Refuse(429)
        } else {
            Fault::None
        }
    });
    rig.api.apply("taskactions", "a", &manifest("a", spec));
    sleep(Duration::from_secs(1)).await;
    rig.replica = None;
    until("it leads", || standby.is_leading()).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    (rig, standby)
}

/// The name and the action of each Pod, in the order of their creation.
fn created_pods(api: &FakeApi) -> Vec<(Value, Value)> {
    let changes = api.history().into_iter();
    let creates = changes.filter(|change| change.resource == "pods" && change.before.is_none());
    let describe = |pod: Arc<Value>| {
        let metadata = &pod["metadata"];
        (
            metadata["name"].clone(),
            metadata["labels"][ACTION_UID_LABEL].clone(),
        )
    };
    creates.filter_map(|change| change.after).map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn a_create_that_outlives_the_lease_keeps_its_slot_whatever_becomes_of_its_action() {
    let spec = shell("true").with("concurrency", json!({"key": "one", "limit": 1}));
    for change in [
        json!({"spec": {"abort": true}}),
        json!({"spec": {"suspend": true}}),
        json!({"spec": {"concurrency": {"key": "other"}}}),
        json!({"metadata": {"deletionTimestamp": now()}}),
    ] {
        let (rig, _standby) = with_a_held_create(&spec).await;
        rig.api.apply("taskactions", "a", &change);
        rig.api.apply("taskactions", "b", &manifest("b", &spec));
        until("a Pod is created", || !created_pods(&rig.api).is_empty())
            .await
            .unwrap();
        assert_eq!(created_pods(&rig.api)[0].0, "a-0", "{change}");
        if rig.api.get("pods", "a-0").is_object() {
            rig.set_pod("a-0", Some(0)).await;
        }
        rig.object("pods", "b-0", |_| true).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_child_is_not_replaced_while_its_create_may_take_effect() {
    let (rig, _standby) = with_a_held_create(&shell("true").with("array", json!({"count": 1}))).await;
    let children = || {
        let mut actions = rig.api.list("taskactions");
        actions.retain(|it| it["spec"]["arrayPart"].is_object());
        actions
    };
    let first = children().remove(0);
    let name = first["metadata"]["name"].as_str().unwrap();
    rig.api.apply(
        "taskactions",
        name,
        &json!({"metadata": {"deletionTimestamp": now()}}),
    );
    until("it is replaced", || {
        children()
            .iter()
            .any(|it| it["metadata"]["uid"] != first["metadata"]["uid"])
    })
    .await
    .unwrap();
    let actions: Vec<_> = created_pods(&rig.api)
        .into_iter()
        .map(|(_, action)| action)
        .collect();
    assert_eq!(actions.first(), Some(&first["metadata"]["uid"]));
}

#[tokio::test(start_paused = true)]
async fn a_large_resource_costs_no_read_while_it_runs() {
    let rig = Rig::running(&as_job(shell(&"x".repeat(20_000))));
    rig.object("jobs", "a-0", |_| true).await;
    rig.api.apply("jobs", "a-0", &json!({"status": {"ready": 1}}));
    // It has no Pod here, which status notes once.
    rig.until(|status| status.attempt_history.iter().any(|it| it.idle_since.is_some()))
        .await;
    rig.api.take_requests();
    for ready in 2..5 {
        rig.api.apply("jobs", "a-0", &json!({"status": {"ready": ready}}));
        sleep(Duration::from_secs(5)).await;
    }
    assert_eq!(rig.api.take_requests(), [""; 0]);
}
