//! Arrays of one item to a Pod, on the stand-in node.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use taskaction_api::{ARRAY_LABEL, TaskActionStatus};
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, manifest, scripted},
    wait::eventually,
};

use crate::{QUICK, Test, cli::taskaction};

fn array(script: &str, count: u32, parallelism: u32) -> Value {
    scripted(script).with("array", json!({"count": count, "parallelism": parallelism}))
}

/// Waits until the Pods that run are those of exactly these items, and returns their names.
pub async fn running(scenario: &Scenario, indexes: &[u32]) -> Result<Vec<String>> {
    eventually(async || {
        let list = scenario
            .cluster
            .get(&scenario.path("pods?fieldSelector=status.phase=Running"))
            .await?;
        let index_of = |pod: &Value| {
            let mut env = pod["spec"]["containers"][0]["env"].as_array()?.iter();
            env.find(|it| it["name"] == "TASKACTION_INDEX")?["value"]
                .as_str()?
                .parse::<u32>()
                .ok()
        };
        let pods = list["items"].as_array().into_iter().flatten();
        let mut pods: Vec<_> = pods
            .filter_map(|pod| Some((index_of(pod)?, pod["metadata"]["name"].as_str()?.to_owned())))
            .collect();
        pods.sort();
        ensure!(pods.iter().map(|(index, _)| index).eq(indexes), "{pods:?}");
        Ok(pods.into_iter().map(|(_, name)| name).collect())
    })
    .await
}

pub async fn children(scenario: &Scenario, array: &str) -> Result<Vec<String>> {
    let names = scenario
        .kubectl(&format!("get taskactions -l {ARRAY_LABEL}={array} -o name"))
        .await?;
    Ok(names
        .lines()
        .filter_map(|line| Some(line.split_once('/')?.1.to_owned()))
        .collect())
}

/// The indexes that have succeeded, and those that have failed.
pub fn outcomes(status: &TaskActionStatus) -> [String; 2] {
    let items = status.array.clone().unwrap_or_default();
    [
        items.succeeded_indexes.to_string(),
        items.failed_indexes.to_string(),
    ]
}

#[tokio::test]
async fn a_bad_array_is_refused_by_the_schema_or_fails_at_once() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let with = |array: Value| scripted("exit 0").with("array", array);
    for (spec, words) in [
        (with(json!({})), "exactly one of count"),
        (with(json!({"count": 2, "items": [{}]})), "exactly one of count"),
        (with(json!({"count": 0})), "spec.array.count"),
        (with(json!({"count": 10_000_001})), "spec.array.count"),
        (with(json!({"items": []})), "spec.array.items"),
        (with(json!({"matrix": {"A": []}})), "spec.array.matrix"),
        (with(json!({"matrix": {"A": [3.1]}})), "spec.array.matrix"),
        (with(json!({"items": [{"A": true}]})), "spec.array.items[0]"),
        (with(json!({"matrix": {"a-b": ["x"]}})), "a variable's name"),
        (with(json!({"count": 2, "indexes": "1;2"})), "spec.array.indexes"),
        (
            json!({"sleep": "1s", "array": {"count": 2}}),
            "an array needs a template",
        ),
        (
            as_job(scripted("")).with("array", json!({"count": 2, "itemsPerPod": 2})),
            "one item to a Pod",
        ),
    ] {
        let refusal = scenario.create("bad", &spec).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    for (name, array, words) in [
        ("range", json!({"count": 2, "indexes": "2"}), "2 is out of range"),
        ("name", json!({"items": [{"a b": "x"}]}), "\"a b\" needs a name"),
        ("pods", json!({"count": 1_000_000}), "itemsPerPod of 10 would fit"),
    ] {
        scenario.create(name, &with(array)).await?;
        scenario.fails(name, "InvalidSpec", words).await?;
    }
    for edit in [
        json!({"count": 3}),
        json!({"indexes": null}),
        json!({"itemsPerPod": 2}),
        Value::Null,
    ] {
        let refusal = scenario
            .edit("range", json!({"array": edit}))
            .await
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("cannot be changed"), "{refusal}");
    }
    let batch =
        with(json!({"count": 9, "itemsPerPod": 3})).with("template.spec.containers.0.command", ["true"]);
    scenario.create("no-runner", &batch).await?;
    scenario
        .fails("no-runner", "PluginNotFound", "--runner-image")
        .await?;
    assert_eq!(scenario.check().await?.pods, 0);
    Ok(())
}

#[tokio::test]
async fn one_edit_steers_every_child_and_a_deleted_child_repeats_nothing() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    scenario.create("sweep", &array("run", 6, 3)).await?;
    let pods = running(&scenario, &[0, 1, 2]).await?;
    operator
        .shows("taskaction_items_active{state=\"running\"} 3")
        .await?;
    operator
        .shows("taskaction_active{phase=\"PhaseRunning\"} 1")
        .await?;
    scenario.exit(&pods[0], 0).await?;
    scenario.exit(&pods[1], 3).await?;
    running(&scenario, &[2, 3, 4]).await?;

    scenario.edit("sweep", json!({"suspend": true})).await?;
    scenario.waits_for("sweep", "Suspended").await?;
    running(&scenario, &[]).await?;
    scenario
        .edit("sweep", json!({"suspend": false, "array": {"parallelism": 1}}))
        .await?;
    running(&scenario, &[2]).await?;
    let all = children(&scenario, "sweep").await?;
    scenario.waits_for(&all[4], "Parallelism").await?;

    // The first two have ended, and the third runs.
    scenario
        .kubectl(&format!("delete taskactions {}", all[..3].join(" ")))
        .await?;
    for index in [3, 4, 2, 5] {
        scenario.exit(&running(&scenario, &[index]).await?[0], 0).await?;
    }
    let status = scenario
        .fails("sweep", "ItemsFailed", "1 of 6 items failed; 5 succeeded")
        .await?;
    assert_eq!(outcomes(&status), ["0,2-5", "1"]);
    let results = taskaction(&scenario, 0, "results sweep -o csv", "").await?.out;
    assert!(results.contains("\n1,failed,NonZeroExit,3,\n"), "{results}");
    operator
        .shows("taskaction_items_finished_total{outcome=\"succeeded\"} 5")
        .await?;
    operator
        .shows("taskaction_finished_total{outcome=\"succeeded\",code=\"\"} 0")
        .await?;
    scenario.delete(&scenario.action_path("sweep")).await?;
    eventually(async || {
        ensure!(children(&scenario, "sweep").await?.is_empty());
        Ok(())
    })
    .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn each_item_runs_once_through_kills_under_a_quota_and_a_shared_limit() -> Test {
    let scenario = Scenario::new().await?;
    scenario.quota(json!({"pods": "3"})).await?;
    let limit = json!({"key": "team", "limit": 2});
    scenario
        .create("pods", &array("run 200 exit 0", 8, 4).with("concurrency", &limit))
        .await?;
    let jobs = as_job(scripted("exit 0"))
        .with("array", json!({"matrix": {"A": ["x", "y"]}}))
        .with("concurrency", &limit);
    scenario.create("jobs", &jobs).await?;
    for writes in 0..9 {
        let mut operator = scenario.launch("").await?;
        scenario.proxy.kill_at_write(operator.pid, writes + 1);
        operator.wait().await?;
        scenario.proxy.heal();
    }
    let _operator = scenario.operator("").await?;
    assert_eq!(
        outcomes(&scenario.reaches("pods", "Completed").await?),
        ["0-7", ""]
    );
    assert_eq!(
        outcomes(&scenario.reaches("jobs", "Completed").await?),
        ["0-1", ""]
    );
    let counts = scenario.check().await?;
    assert_eq!((counts.actions, counts.pods), (12, 10));
    Ok(())
}

#[tokio::test]
async fn an_array_gives_up_and_stops_its_children() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    scenario
        .create("limited", &array("run", 1000, 3).with("array.maxFailures", 0))
        .await?;
    scenario
        .exit(&running(&scenario, &[0, 1, 2]).await?[1], 1)
        .await?;
    scenario
        .fails("limited", "ItemsFailed", "more than maxFailures of 0")
        .await?;
    running(&scenario, &[]).await?;

    scenario
        .create("late", &array("run", 1000, 2).with("deadline", "3s"))
        .await?;
    scenario.fails("late", "DeadlineExceeded", "").await?;
    scenario.create("aborted", &array("run", 1000, 2)).await?;
    scenario.reaches("aborted", "Executing").await?;
    taskaction(&scenario, 0, "abort aborted", "").await?;
    running(&scenario, &[]).await?;

    scenario.restrict().await?;
    scenario.create("denied", &array("run", 1000, 2)).await?;
    scenario
        .fails("denied", "AdmissionDenied", "violates PodSecurity")
        .await?;
    assert!(children(&scenario, "denied").await?.len() <= 3);
    assert_eq!(children(&scenario, "limited").await?.len(), 3);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn items_fail_over_by_themselves_and_carry_kueues_label() -> Test {
    let scenario = Scenario::new().await?;
    let config = json!({"targets": [{"name": "closed", "allowedNamespaces": ["another"]}]});
    let _operator = scenario
        .operator(&format!("--config={}", scenario.write("config", &config)?))
        .await?;
    let labels = json!({"kueue.x-k8s.io/queue-name": "team", "team": "ml"});
    let spec = array("exit 0", 3, 3).with("targets", ["closed", "local"]);
    let action = manifest("sweep", &spec).with("metadata.labels", labels);
    let said = taskaction(
        &scenario,
        0,
        "preview -f -",
        &action.clone().with("spec.targets", ["local"]).to_string(),
    )
    .await?;
    assert!(
        said.err.contains("3 items")
            && said.err.contains("accepted")
            && said.out.contains("TASKACTION_INDEX"),
        "{said:?}"
    );
    scenario.kubectl_with("apply -f -", &action.to_string()).await?;
    let said = taskaction(&scenario, 0, "wait -l team=ml", "").await?;
    assert_eq!(said.out, "sweep: 3 items: 3 succeeded\n1 action: 1 succeeded\n");
    let pods = scenario
        .kubectl(&format!(
            "get pods -o name -l kueue.x-k8s.io/queue-name=team,{ARRAY_LABEL}=sweep"
        ))
        .await?;
    assert_eq!(pods.lines().count(), 3);
    scenario.check().await.map(drop)
}
