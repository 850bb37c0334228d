//! A standby that takes over.

use std::time::Duration;

use serde_json::json;
use taskaction_testbed::{
    fake_api::FakeApi,
    proxy::Fault,
    spec::{Edit, as_job, manifest, shell},
    wait::until,
};
use tokio::time::sleep;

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
