//! What the releases stored, and what the last one offered, still works in the working tree.

mod version;

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use taskaction_api::AWAITED_ANNOTATION;
use taskaction_api::TaskActionStatus;
use taskaction_testbed::{
    cluster::Cluster,
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
    wait::eventually,
};

use self::version::Version;
use crate::{
    Test,
    chart::{helm, offline},
    counters,
    flyte::rig::{Rig, template},
};

fn assert_none_is_gone(released: &BTreeSet<String>, current: &BTreeSet<String>) {
    assert!(
        released.len() > 100,
        "too little was found to compare: {released:?}"
    );
    assert_eq!(
        released.difference(current).collect::<Vec<_>>(),
        [""; 0],
        "these are gone"
    );
}

#[tokio::test]
async fn everything_that_a_user_could_write_for_the_release_is_still_accepted() -> Test {
    let released = Version::released("LAST_RELEASE")?;
    assert_none_is_gone(&released.inputs().await?, &Version::current()?.inputs().await?);
    offline(&format!(
        "template CHART -f {}",
        released.chart.join("values.yaml").display()
    ))
    .await
    .map(drop)
}

async fn cluster_with_the_releases_crd(released: &Version) -> Result<Rig> {
    let cluster = Cluster::private(false).await?;
    let install = format!(
        "install op {} -n ops --create-namespace",
        released.chart.display()
    );
    helm(cluster.tool("helm"), &install).await?;
    eventually(async || cluster.kubectl("get taskactions").await).await?;
    let rig = Rig::on(Scenario::on(cluster).await?).await?;
    let values = json!({
        "config": {"systemFailureBackoff": "25s"},
        "flyte": rig.options.clone().with("enabled", true).with("configMap", "flyte"),
        "targets": [
            {"name": "closed", "allowedNamespaces": ["nobody"]},
            {"name": "open", "allowedNamespaces": ["*"]},
        ],
    });
    rig.write("values", &values)?;
    Ok(rig)
}

async fn leave_an_action_in_every_state(rig: &Rig) -> Test {
    let with_a_gpu = |script| {
        scripted(script).with(
            "template.spec.containers.0.resources.limits",
            json!({"example.com/gpu": 1}),
        )
    };
    let job = |script| as_job(scripted(script)).with("resource.runningWhen", "self.status.active > 0");
    rig.quota(json!({"requests.example.com/gpu": "1"})).await?;
    rig.submit("flyte", template(), "run").await?;
    for (name, spec, reason) in [
        ("running", with_a_gpu("run"), "Executing"),
        ("stopping", scripted("dead"), "Executing"),
        (
            "second-target",
            scripted("run").with("targets", ["closed", "open"]),
            "Executing",
        ),
        ("job", job("run"), "Executing"),
        ("finished-job", job("exit 0"), "Completed"),
        ("failed-job", job("exit 1"), "PermanentFailure"),
        ("finished", scripted("exit 0"), "Completed"),
        ("failed", scripted("exit 3"), "PermanentFailure"),
    ] {
        rig.create(name, &spec).await?;
        rig.reaches(name, reason).await?;
    }
    rig.reaches("flyte", "Executing").await?;
    rig.create("quota", &with_a_gpu("exit 0")).await?;
    rig.waits_for("quota", "Quota").await?;
    rig.delete(&rig.path("pods/stopping-0")).await?;
    rig.until("stopping", |status| status.relaunches == 1).await?;
    rig.create(
        "pausing",
        &scripted("exit 0").with("template.spec.serviceAccountName", "late"),
    )
    .await?;
    rig.waits_for("pausing", "SystemFailure").await.map(drop)
}

#[tokio::test]
async fn actions_in_every_state_go_on_to_their_ends_after_an_upgrade_from_the_first_release() -> Test {
    Box::pin(upgrade_with_actions_in_every_state(Version::released(
        "FIRST_RELEASE",
    )?))
    .await
}

#[tokio::test]
async fn actions_in_every_state_go_on_to_their_ends_after_an_upgrade_from_the_last_release() -> Test {
    Box::pin(upgrade_with_actions_in_every_state(Version::released(
        "LAST_RELEASE",
    )?))
    .await
}

async fn upgrade_with_actions_in_every_state(released: Version) -> Test {
    let current = Version::current()?;
    let rig = cluster_with_the_releases_crd(&released).await?;
    let mut operator = released.install(&rig).await?;
    leave_an_action_in_every_state(&rig).await?;
    let mut released_outputs = released.outputs(&rig, &operator).await?;
    // The changelog announces that Pods no longer get this field.
    released_outputs.retain(|name| !name.ends_with(".terminationMessagePolicy"));
    operator.stop(Signal::TERM).await?;
    let finished = rig.status("finished").await?;
    let pause = rig.status("pausing").await?.next_attempt_at;

    rig.kubectl("create serviceaccount late").await?;
    let operator = current.install(&rig).await?;
    rig.exit("stopping-0", 137).await?;
    rig.kubectl("delete pod stopping-0 --force --ignore-not-found --wait=false")
        .await?;
    rig.until("stopping", |status| status.attempt_history.len() == 2)
        .await?;
    for name in ["running", "stopping", "second-target", "flyte"] {
        rig.exit(&rig.running_pod(name).await?, 0).await?;
    }
    let pod_of_the_job = rig
        .kubectl("get pods -l job-name=job-0 -o jsonpath={.items[0].metadata.name}")
        .await?;
    rig.exit(&pod_of_the_job, 0).await?;
    for name in [
        "running",
        "stopping",
        "second-target",
        "job",
        "flyte",
        "quota",
        "pausing",
    ] {
        let status = rig.reaches(name, "Completed").await?;
        let relaunches = name == "stopping";
        assert_eq!(counters(&status), [1, 0, relaunches.into()], "{name}");
        assert_eq!(
            status.attempt_history.len(),
            1 + usize::from(relaunches),
            "{name}"
        );
    }
    assert_eq!(rig.status("second-target").await?.target.as_deref(), Some("open"));
    assert!(rig.status("pausing").await?.attempt_history[0].launched_at >= pause);
    assert_eq!(rig.status("finished").await?, finished);
    // kstatus would take a failure without this condition for a success.
    let failed = rig
        .object(&rig.action_path("failed"), |it| {
            it["status"]["conditions"].to_string().contains("Stalled")
        })
        .await?;
    assert_eq!(
        failed["status"]["errorState"]["message"],
        "container main exited with code 3"
    );
    rig.event_of("flyte", 1, "SUCCEEDED").await?;
    assert_eq!(
        rig.kubectl("get jobs -o name").await?.lines().count(),
        3,
        "finished Jobs keep their logs"
    );
    assert_eq!(rig.proxy.count("POST jobs"), 3);

    // Counters with labels appear at their first event.
    rig.create("again", &scripted("exit 0").with("targets", ["closed", "open"]))
        .await?;
    rig.reaches("again", "Completed").await?;
    // Gauges by namespace exist only while an action waits there.
    rig.create("waiter", &scripted("exit 0").with("suspend", true))
        .await?;
    rig.waits_for("waiter", "Suspended").await?;
    operator
        .answers("/metrics", 200, "taskaction_namespace_waiting{")
        .await?;
    assert_none_is_gone(&released_outputs, &current.outputs(&rig, &operator).await?);
    rig.check().await.map(drop)
}

#[tokio::test]
async fn suspended_and_limited_actions_keep_their_places_through_an_upgrade() -> Test {
    let released = Version::released("LAST_RELEASE")?;
    let rig = cluster_with_the_releases_crd(&released).await?;
    let mut operator = released.install(&rig).await?;
    let limited = |priority: i32| {
        scripted("run")
            .with("concurrency", json!({"key": "sweep", "limit": 1}))
            .with("priority", priority)
    };
    for (name, spec) in [("holder", limited(0)), ("interrupted", scripted("run"))] {
        rig.create(name, &spec).await?;
        rig.reaches(name, "Executing").await?;
    }
    for (name, priority) in [("old", 0), ("urgent", 5)] {
        rig.create(name, &limited(priority)).await?;
        rig.waits_for(name, "Concurrency").await?;
    }
    rig.edit("interrupted", json!({"suspend": true})).await?;
    rig.until("interrupted", |status| {
        status.waiting.is_some() && !status.attempt_history[0].stopping
    })
    .await?;
    rig.create("unstarted", &scripted("run").with("suspend", true))
        .await?;
    rig.waits_for("unstarted", "Suspended").await?;
    operator.stop(Signal::TERM).await?;
    let untouched = ["holder", "old", "urgent", "interrupted", "unstarted"];
    let stored = try_join_all(untouched.map(|name| rig.status(name))).await?;

    let _operator = Version::current()?.install(&rig).await?;
    // This one is reconciled after all that were there at the start.
    rig.create("newcomer", &scripted("exit 0")).await?;
    rig.reaches("newcomer", "Completed").await?;
    // The wording of a message may change.
    let substance = |it: TaskActionStatus| {
        (
            it.reason().to_owned(),
            it.attempt_history,
            it.waiting,
            it.admitted,
            it.queued_at,
        )
    };
    let now = try_join_all(untouched.map(|name| rig.status(name))).await?;
    for (now, stored) in now.into_iter().zip(stored) {
        assert_eq!(substance(now), substance(stored));
    }

    for (name, is_next) in [("holder", "urgent"), ("urgent", "old")] {
        let pod = rig.running_pod(name).await?;
        assert_eq!(
            rig.status(is_next).await?.attempt_history,
            [],
            "{is_next} passed the limit"
        );
        rig.exit(&pod, 0).await?;
    }
    for (name, workloads) in [("old", 1), ("interrupted", 2), ("unstarted", 1)] {
        rig.edit(name, json!({"suspend": false})).await?;
        rig.exit(&rig.running_pod(name).await?, 0).await?;
        let status = rig.reaches(name, "Completed").await?;
        assert_eq!(
            (counters(&status), status.attempt_history.len()),
            ([1, 0, 0], workloads),
            "{name}"
        );
    }
    rig.check().await.map(drop)
}

#[tokio::test]
async fn an_action_that_a_release_launched_keeps_ending_with_its_first_container() -> Test {
    let released = Version::released("LAST_RELEASE")?;
    let rig = cluster_with_the_releases_crd(&released).await?;
    let mut operator = released.install(&rig).await?;
    let containers = json!([{"name": "main", "image": "none"}, {"name": "proxy", "image": "none"}]);
    let spec = scripted("run")
        .with("template.spec.containers", containers)
        .with("retries", 1)
        .with("retryBackoff", "0s");
    rig.create("old", &spec).await?;
    rig.reaches("old", "Executing").await?;
    operator.stop(Signal::TERM).await?;

    let _operator = Version::current()?.install(&rig).await?;
    rig.create("new", &spec).await?;
    for (name, awaits_all) in [("old", false), ("new", true)] {
        rig.reaches(name, "Executing").await?;
        rig.exit(&format!("{name}-0"), 1).await?;
        let retry = rig.object(&rig.path(&format!("pods/{name}-1")), |_| true).await?;
        assert_eq!(
            retry["metadata"]["annotations"][AWAITED_ANNOTATION].is_string(),
            awaits_all,
            "{name}"
        );
    }
    rig.check().await.map(drop)
}
