//! A cluster that is not there, or stops being there.

use std::fs;

use serde_json::json;
use taskaction_testbed::{
    cluster::kubeconfig,
    proxy::{Fault, Flow},
    scenario::Scenario,
    server::{endless, serve},
    spec::scripted,
    wait::until,
};

use super::rig::{Rig, on};
use crate::{QUICK, Test, counters};

fn go_dark(east: &Scenario) {
    east.proxy.set(|_| Fault::Drop);
    east.proxy.set_flow("", Flow::Expired);
}

#[tokio::test]
async fn our_own_cluster_may_come_after_us() -> Test {
    let scenario = Scenario::new().await?;
    let working = fs::read_to_string(scenario.file("kubeconfig"))?;
    fs::remove_file(scenario.file("kubeconfig"))?;
    let operator = scenario.launch("").await?;
    operator.answers("/readyz", 503, "no such file").await?;
    let nobody_listens = kubeconfig(&json!({"server": "http://127.0.0.1:1"}), &json!({}));
    for (content, why) in [
        (String::new(), "empty kubeconfig"),
        ("kind: Pod".to_owned(), "not a kubeconfig"),
        (
            working.replace("\"current-context\":\"it\"", "\"current-context\":\"prod\""),
            "no such context",
        ),
        (nobody_listens.to_string(), "unreachable: 127.0.0.1:1"),
        (
            scenario
                .proxy
                .kubeconfig(&json!({"token": "hunter2"}))
                .to_string(),
            "refused: Unauthorized",
        ),
    ] {
        scenario.write("kubeconfig", &content)?;
        operator.answers("/readyz", 503, why).await?;
        operator.answers("/healthz", 200, "ok").await?;
    }
    scenario.write("kubeconfig", &working)?;
    scenario.create("task", &scripted("exit 0")).await?;
    scenario.reaches("task", "Completed").await?;
    assert!(!operator.log().contains("hunter2"));
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_target_whose_file_is_missing_comes_into_use_when_it_appears() -> Test {
    let rig = Rig::new().await?;
    fs::rename(rig.east.file("kubeconfig"), rig.east.file("later"))?;
    let operator = rig
        .start(
            &[rig.target()],
            "--system-failure-backoff=1s --max-system-failures=9",
        )
        .await?;
    rig.create("task", &on(&["east"], "exit 0")).await?;
    assert!(
        rig.waits_for("task", "SystemFailure")
            .await?
            .message()
            .contains("no such file")
    );
    assert!(
        operator
            .log()
            .lines()
            .any(|line| line.contains("no such file") && line.contains("\"target\":\"east\""))
    );
    fs::rename(rig.east.file("later"), rig.east.file("kubeconfig"))?;
    assert_eq!(counters(&rig.reaches("task", "Completed").await?), [1, 0, 0]);
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_target_that_hangs_holds_up_only_the_requests_already_sent_to_it() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(&[rig.target()], "--request-timeout=10m").await?;
    until("it is watched", || rig.east.proxy.count("WATCH pods") > 0).await?;
    rig.east.proxy.set(|_| Fault::Hang);
    for number in 0..60 {
        rig.create(&format!("task-{number}"), &on(&["east", "local"], "exit 0"))
            .await?;
    }
    rig.create("bystander", &scripted("exit 0")).await?;
    rig.reaches("bystander", "Completed").await?;
    rig.reaches("task-59", "Completed").await?;
    let hung = rig.east.proxy.count("POST pods");
    assert!(hung <= 12, "{hung} requests hang");
    Ok(())
}

#[tokio::test]
async fn work_on_a_dark_target_is_degraded_and_its_true_result_read_later() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(&[rig.target()], QUICK).await?;
    rig.create("task", &on(&["east", "local"], "run")).await?;
    let pod = rig.running_pod("task").await?;
    go_dark(&rig.east);
    rig.east.exit(&pod, 3).await?;
    rig.until("task", |status| {
        status.true_condition("Degraded").is_some() && status.system_failures > 3
    })
    .await?;
    rig.east.proxy.heal();
    assert_eq!(
        counters(&rig.fails("task", "NonZeroExit", "code 3").await?),
        [1, 0, 0]
    );
    assert_eq!(rig.check().await?.pods, 1);
    Ok(())
}

#[tokio::test]
async fn past_the_tolerance_it_fails_and_what_was_left_is_removed_later() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig
        .start(&[rig.target()], &format!("{QUICK} --outage-tolerance=3s"))
        .await?;
    for name in ["kept", "deleted"] {
        rig.create(name, &on(&["east", "local"], "run")).await?;
        rig.reaches(name, "Executing").await?;
    }
    go_dark(&rig.east);
    rig.kubectl("delete taskaction deleted --timeout=2m").await?;
    rig.fails("kept", "TargetUnreachable", "target east").await?;
    assert_eq!(rig.east.kubectl("get pods -o name").await?.lines().count(), 2);
    rig.east.proxy.heal();
    rig.east_is_empty().await?;
    assert_eq!(rig.check().await?.pods, 2);
    Ok(())
}

#[tokio::test]
async fn a_target_whose_answers_never_end_is_down_and_gives_way() -> Test {
    let rig = Rig::new().await?;
    let answer = async |_| Ok(http::Response::new(endless(r#"{"items": [{"kind": ""#)));
    let server = serve(None, answer).await?;
    let address = json!({"server": format!("http://127.0.0.1:{}", server.port)});
    rig.east.write("kubeconfig", &kubeconfig(&address, &json!({})))?;
    let operator = rig.start(&[rig.target()], "").await?;
    operator
        .shows(r#"taskaction_target_up{target="east",reason="Unreachable"} 0"#)
        .await?;
    rig.create("task", &on(&["east", "local"], "exit 0")).await?;
    let status = rig.reaches("task", "Completed").await?;
    assert!(
        status.targets_tried[0]
            .message
            .contains("larger than any API server's"),
        "{status:?}"
    );
    Ok(())
}
