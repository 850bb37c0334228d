use std::fs;

use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::Scenario,
    spec::Edit,
    wait::until,
    webhook::{Answer, Webhook},
};

use super::rig::{Rig, on};
use crate::{QUICK, Test, counters};

const BOTH: &[&str] = &["east", "local"];

fn route(status: &TaskActionStatus) -> String {
    let tried = status
        .targets_tried
        .iter()
        .map(|tried| format!("{} {} {}, ", tried.target, tried.verdict, tried.cause));
    tried.chain(status.target.clone()).collect()
}

async fn deny_all(scenario: &Scenario, words: &'static str) -> anyhow::Result<Webhook> {
    Webhook::start(
        &scenario.cluster,
        &scenario.namespace,
        &["CREATE"],
        move |_| async move { Answer::Deny(403, words.to_owned()) },
    )
    .await
}

#[tokio::test]
async fn a_forbidden_secret_gives_way_and_its_target_comes_into_use_without_a_restart() -> Test {
    let rig = Rig::new().await?;
    let store = async |kubeconfig: String| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "east"}, "stringData": {"kubeconfig": kubeconfig}});
        rig.kubectl_with("apply -f -", &secret.to_string()).await
    };
    store(
        rig.east
            .proxy
            .kubeconfig(&json!({"exec": {"command": "touch", "args": [rig.file("ran")]}}))
            .to_string(),
    )
    .await?;
    let secret = json!({"namespace": rig.namespace, "name": "east"});
    let operator = rig
        .start(
            &[rig
                .target()
                .with("kubeconfig", Value::Null)
                .with("kubeconfigSecret", secret)],
            "",
        )
        .await?;

    rig.create("first", &on(BOTH, "exit 0")).await?;
    let status = rig.reaches("first", "Completed").await?;
    assert_eq!(
        (route(&status).as_str(), counters(&status)),
        ("east system Unreachable, local", [1, 0, 0])
    );
    assert!(
        status.targets_tried[0]
            .message
            .contains("secrets \"east\" is forbidden"),
        "{status:?}"
    );
    operator
        .shows("taskaction_target_up{target=\"east\",reason=\"Kubeconfig\"} 0")
        .await?;
    operator
        .shows("taskaction_failovers_total{target=\"east\",cause=\"Unreachable\"} 1")
        .await?;

    rig.kubectl("create role east --verb=list,watch --resource=secrets --resource-name=east")
        .await?;
    rig.kubectl("create rolebinding east --role=east --serviceaccount=default:taskaction-operator")
        .await?;
    until("the exec plugin is refused", || {
        operator.log().contains("allowExecAndFiles")
    })
    .await?;
    store(
        rig.east
            .proxy
            .kubeconfig(&json!({"token": "revoked"}))
            .to_string(),
    )
    .await?;
    operator
        .shows("taskaction_target_up{target=\"east\",reason=\"Unauthorized\"} 0")
        .await?;
    store(fs::read_to_string(rig.east.file("kubeconfig"))?).await?;
    operator
        .shows("taskaction_target_up{target=\"east\",reason=\"\"} 1")
        .await?;

    rig.create("second", &on(BOTH, "run")).await?;
    let pod = rig.running_pod("second").await?;
    rig.east.exit(&pod, 0).await?;
    assert_eq!(route(&rig.reaches("second", "Completed").await?), "east");
    assert!(
        pod.starts_with("second-0-") && rig.east.proxy.count("GET pods") == 0 && !rig.file("ran").exists()
    );
    assert!(!operator.log().contains(&rig.east.cluster.operator_token));
    rig.kubectl("delete taskactions --all --timeout=2m").await?;
    rig.east_is_empty().await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn each_refusal_moves_on_and_the_policy_applies_to_the_round() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(&[rig.target()], QUICK).await?;
    let lands = async |name, expected| {
        rig.create(name, &on(BOTH, "exit 0")).await?;
        let status = rig.reaches(name, "Completed").await?;
        assert_eq!(
            (route(&status).as_str(), counters(&status)),
            (expected, [1, 0, 0])
        );
        anyhow::Ok(())
    };
    rig.east.proxy.set(|call| {
        if call.is_work() {
            Fault::Refuse(403)
        } else {
            Fault::None
        }
    });
    lands("forbidden", "east system RBAC, local").await?;
    rig.east.proxy.heal();

    rig.east.quota(json!({"pods": "1"})).await?;
    rig.create("hog", &on(&["east"], "run")).await?;
    let hog = rig.running_pod("hog").await?;
    lands("full", "east wait Quota, local").await?;

    let _home_gate = deny_all(&rig, "not at home").await?;
    rig.create("waits", &on(BOTH, "exit 0")).await?;
    rig.waits_for("waits", "Quota").await?;
    let mut waiting = rig
        .until("waits", |status| status.targets_tried.len() == 2)
        .await?;
    // A later round asks east again, and lists it last.
    waiting.targets_tried.sort_by(|a, b| a.target.cmp(&b.target));
    assert_eq!(route(&waiting), "east wait Quota, local denied Webhook, ");
    rig.east.exit(&hog, 0).await?;
    assert_eq!(
        route(&rig.reaches("waits", "Completed").await?),
        "local denied Webhook, east"
    );

    let _east_gate = deny_all(&rig.east, "not in the east").await?;
    rig.create("denied", &on(BOTH, "exit 0").with("retries", 3))
        .await?;
    let status = rig
        .fails(
            "denied",
            "AdmissionDenied",
            "not in the east; local (Webhook): admission webhook",
        )
        .await?;
    assert_eq!(counters(&status), [1, 0, 0]);

    rig.east
        .proxy
        .spoil("POST pods", std::iter::repeat(Fault::Refuse(500)));
    rig.create("broken", &on(BOTH, "exit 0")).await?;
    assert_eq!(
        counters(
            &rig.fails(
                "broken",
                "MaxSystemFailuresExceeded",
                "east (ServerError): injected 500; local"
            )
            .await?
        ),
        [1, 4, 0]
    );
    let creates = rig.east.proxy.count("POST pods");
    for name in ["skips", "skips-too"] {
        rig.create(name, &on(BOTH, "exit 0")).await?;
        rig.waits_for(name, "SystemFailure").await?;
    }
    assert!(
        rig.east.proxy.count("POST pods") <= creates + 1,
        "a target that keeps failing is only probed"
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_create_of_unknown_outcome_is_settled_first_also_across_a_crash() -> Test {
    let rig = Rig::new().await?;
    let flags = format!("{QUICK} --max-system-failures=9");
    let mut operator = rig.start(&[rig.target()], &flags).await?;
    for (name, fault) in [("lost", Fault::LoseReply), ("crashed", Fault::Kill(operator.pid))] {
        operator
            .shows("taskaction_target_up{target=\"east\",reason=\"\"} 1")
            .await?;
        // The create goes through, and then the cluster stops answering.
        let mut created = false;
        rig.east
            .proxy
            .set_flow("pods", taskaction_testbed::proxy::Flow::Silent);
        rig.east.proxy.set(move |call| match call.what.as_str() {
            "POST pods" if !std::mem::replace(&mut created, true) => fault,
            _ if created => Fault::Drop,
            _ => Fault::None,
        });
        rig.create(name, &on(BOTH, "run 100 exit 0")).await?;
        if name == "crashed" {
            operator.wait().await?;
            operator = rig.start(&[rig.target()], &flags).await?;
        }
        let status = rig.until(name, |status| status.system_failures >= 2).await?;
        assert!(
            route(&status) == "east" && status.message().contains("east may have the workload"),
            "{status:?}"
        );
        rig.east.proxy.heal();
        assert_eq!(route(&rig.reaches(name, "Completed").await?), "east");
    }
    assert_eq!((rig.check().await?.pods, rig.proxy.count("POST pods")), (2, 0));
    operator.stop(Signal::TERM).await.map(drop)
}

#[tokio::test]
async fn an_action_reaches_only_the_targets_and_accounts_that_it_may() -> Test {
    let rig = Rig::new().await?;
    let private = rig
        .target()
        .with("name", "private")
        .with("allowedNamespaces", ["someone-else"]);
    let config = json!({"targets": [private, rig.target()], "defaultTargets": ["private", "east"]});
    let _operator = rig
        .operator(&format!("--config={}", rig.write("config", &config)?))
        .await?;
    rig.create("intruder", &on(&["private"], "exit 0")).await?;
    rig.fails("intruder", "AdmissionDenied", "allowedNamespaces")
        .await?;
    rig.create(
        "admin",
        &on(&["east"], "exit 0").with("template.spec.serviceAccount", "admin"),
    )
    .await?;
    rig.fails("admin", "AdmissionDenied", "allowedServiceAccounts")
        .await?;
    let outside_a_pod_spec = taskaction_testbed::spec::as_job(taskaction_testbed::spec::scripted("exit 0"))
        .with("targets", ["east"])
        .with("resource.manifest.spec.driver.serviceAccount", "admin");
    rig.create("spark", &outside_a_pod_spec).await?;
    rig.fails("spark", "AdmissionDenied", "allowedServiceAccounts")
        .await?;
    rig.create("typo", &on(&["eats", "local"], "exit 0")).await?;
    rig.fails("typo", "InvalidSpec", "\"eats\"").await?;
    assert_eq!(rig.east.proxy.count("POST pods"), 0);
    rig.create("default", &on(&[], "exit 0")).await?;
    assert_eq!(
        route(&rig.reaches("default", "Completed").await?),
        "private denied TargetPolicy, east"
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn namespaces_and_operators_share_a_target_without_collision() -> Test {
    let rig = Rig::new().await?;
    let neighbour = Rig::new().await?;
    let shared = rig.target().with("allowedNamespaces", ["*"]);
    let _operators = (
        rig.start(std::slice::from_ref(&shared), "").await?,
        neighbour.start(&[shared], "").await?,
    );
    // As an operator in another cluster would mark the Pod of an action that we do not have.
    let labels = json!({"taskaction.flyte.org/target": "east", "taskaction.flyte.org/installation": "other", "taskaction.flyte.org/uid": "u"});
    let metadata = json!({"name": "foreign", "labels": labels, "annotations": {"taskaction.flyte.org/action": format!("{}/task", rig.namespace)}});
    rig.east
        .cluster
        .call(
            "POST",
            &rig.east.path("pods"),
            &on(&[], "")["template"].take().with("metadata", metadata),
        )
        .await?;
    for each in [&rig, &neighbour] {
        each.create("task", &on(&["east"], "run")).await?;
        each.reaches("task", "Executing").await?;
    }
    rig.kubectl("delete taskaction task --timeout=2m").await?;
    let left = rig.east.kubectl("get pods -o name").await?;
    assert_eq!(
        left,
        format!("pod/foreign\npod/{}\n", neighbour.running_pod("task").await?)
    );
    neighbour.check().await.map(drop)
}

#[tokio::test]
async fn an_action_that_has_failed_over_leaves_the_queue_of_the_quota_that_refused_it() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(&[rig.target()], "").await?;
    rig.east.quota(json!({"pods": "1"})).await?;
    rig.create("hog", &on(&["east"], "run")).await?;
    let hog = rig.running_pod("hog").await?;
    for name in (0..5).map(|number| format!("moved-{number}")) {
        rig.create(&name, &on(BOTH, "run")).await?;
        assert_eq!(
            route(&rig.reaches(&name, "Executing").await?),
            "east wait Quota, local"
        );
    }
    rig.east.exit(&hog, 0).await?;
    rig.east
        .object(&rig.east.path("resourcequotas/team"), |quota| {
            quota["status"]["used"]["pods"] == "0"
        })
        .await?;
    rig.create("later", &on(&["east"], "exit 0").with("queueTimeout", "25s"))
        .await?;
    assert_eq!(
        rig.until("later", TaskActionStatus::is_final).await?.reason(),
        "Completed"
    );
    Ok(())
}
