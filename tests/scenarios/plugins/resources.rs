use serde_json::{Value, json};
use taskaction_api::ErrorKind;
use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, as_job, manifest, scripted},
    wait::{eventually, until},
    webhook::{Answer, Webhook},
};

use crate::{QUICK, Test, blame, cli::taskaction, counters};

fn jobs(scenario: &Scenario) -> String {
    format!("/apis/batch/v1/namespaces/{}/jobs", scenario.namespace)
}

/// Starts a Pod, `hog`, that is nobody's action.
async fn occupy(scenario: &Scenario) -> Test {
    let pod = scripted("run")["template"].take().with("metadata.name", "hog");
    scenario
        .cluster
        .call("POST", &scenario.path("pods"), &pod)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_job_whose_pods_are_denied_fails_and_one_that_finds_no_room_waits() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let _webhook = Webhook::for_secrets(&scenario.cluster, &scenario.namespace, |_| Answer::Allow).await?;
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "test1", "key": "a"}}}]);
    scenario
        .create(
            "denied",
            &as_job(scripted("exit 0").with("template.spec.containers.0.env", env)).with("retries", 5),
        )
        .await?;
    let status = scenario
        .fails("denied", "AdmissionDenied", "secret \"test1\" does not exist")
        .await?;
    assert_eq!(
        (blame(&status), counters(&status)),
        (Some((ErrorKind::User, "Webhook")), [1, 0, 0])
    );
    scenario.gone(&format!("{}/denied-0", jobs(&scenario))).await?;

    scenario.quota(json!({"pods": "1"})).await?;
    occupy(&scenario).await?;
    scenario.create("waits", &as_job(scripted("exit 0"))).await?;
    scenario.waits_for("waits", "Quota").await?;
    scenario.exit("hog", 0).await?;
    assert_eq!(
        counters(&scenario.reaches("waits", "Completed").await?),
        [1, 0, 0]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_job_whose_pods_are_refused_fails_over_to_the_next_target() -> Test {
    let scenario = Scenario::new().await?;
    let full = Scenario::new().await?;
    let strict = Scenario::new().await?;
    full.quota(json!({"pods": "1"})).await?;
    occupy(&full).await?;
    let deny = async |_| Answer::Deny(403, "not here".to_owned());
    let _webhook = Webhook::start(&strict.cluster, &strict.namespace, &["CREATE"], deny).await?;
    let targets = json!([
        {"name": "full", "allowedNamespaces": ["*"], "namespace": full.namespace},
        {"name": "strict", "allowedNamespaces": ["*"], "namespace": strict.namespace},
        {"name": "also-strict", "allowedNamespaces": ["*"], "namespace": strict.namespace},
        {"name": "nobody", "allowedNamespaces": ["*"], "podOverrides": {"serviceAccountName": "absent"}},
    ]);
    let config = scenario.write("config", &json!({"targets": targets}))?;
    let operator = scenario.operator(&format!("--config={config}")).await?;
    let on = |targets: &[&str]| as_job(scripted("exit 0")).with("targets", targets);
    scenario
        .create("moves", &on(&["full", "nobody", "strict", "local"]))
        .await?;
    scenario.create("denied", &on(&["strict", "also-strict"])).await?;

    let status = scenario.reaches("moves", "Completed").await?;
    let tried: Vec<_> = status
        .targets_tried
        .iter()
        .map(|it| format!("{} {}", it.verdict, it.cause))
        .collect();
    assert_eq!(tried, ["wait Quota", "system ServiceAccount", "denied Webhook"]);
    assert_eq!(counters(&status), [1, 0, 0]);
    let status = scenario
        .fails("denied", "AdmissionDenied", "not here; also-strict (Webhook)")
        .await?;
    assert_eq!(blame(&status), Some((ErrorKind::User, "Webhook")));
    operator
        .shows("taskaction_admission_denials_total{cause=\"Webhook\"} 1")
        .await?;
    for place in [&full, &strict] {
        place
            .object(&jobs(place), |jobs| jobs["items"] == json!([]))
            .await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_deleted_job_is_replaced_only_once_its_pods_have_stopped() -> Test {
    let (scenario, mut operator) = Scenario::with_operator(QUICK).await?;
    scenario
        .create(
            "task",
            &as_job(scripted("dead")).with("resource.runningWhen", "self.status.active > 0"),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    let pod = scenario.kubectl("get pods -o name").await?;
    scenario.kubectl("delete job task-0 --wait=false").await?;
    scenario.waits_for("task", "PreviousWorkload").await?;
    assert_eq!(scenario.proxy.count("POST jobs"), 1);
    scenario.exit(pod.trim().trim_start_matches("pod/"), 137).await?;
    scenario
        .kubectl(&format!("delete {} --force --ignore-not-found", pod.trim()))
        .await?;
    assert_eq!(
        counters(
            &scenario
                .until("task", |status| status.attempt_history.len() == 2
                    && status.reason() == "Executing")
                .await?
        ),
        [1, 0, 1]
    );

    operator.stop(Signal::KILL).await?;
    scenario.delete(&scenario.action_path("task")).await?;
    let _operator = scenario.operator("").await?;
    scenario
        .object(&jobs(&scenario), |jobs| {
            !jobs.to_string().contains("\"taskaction.flyte.org/result\"")
        })
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_new_leader_lists_its_jobs_before_it_acts_on_them() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    scenario
        .create(
            "task",
            &as_job(scripted("run")).with("resource.runningWhen", "self.status.active > 0"),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    operator.stop(Signal::KILL).await?;

    scenario.proxy.spoil("LIST jobs", [Fault::None, Fault::Hang]);
    let lists = scenario.proxy.count("LIST jobs");
    let reads = scenario.proxy.count("GET jobs");
    let mut operator = scenario.launch("--request-timeout=10m").await?;
    until("the list hangs", || {
        scenario.proxy.count("LIST jobs") >= lists + 2
    })
    .await?;
    operator
        .answers("/readyz", 503, "listing actions and workloads")
        .await?;
    assert_eq!(scenario.proxy.count("GET jobs"), reads);

    operator.stop(Signal::KILL).await?;
    let _operator = scenario.operator("").await?;
    scenario.edit("task", json!({"abort": true})).await?;
    scenario.gone(&format!("{}/task-0", jobs(&scenario))).await?;
    scenario.check().await.map(drop)
}

async fn install_query_crd(scenario: &Scenario, group: &str) -> Test {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let crd = json!({"metadata": {"name": format!("queries.{group}")}, "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Query", "plural": "queries"}, "versions": [version]}});
    scenario
        .cluster
        .call(
            "POST",
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &crd,
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_kind_of_our_own_is_picked_up_when_its_crd_comes() -> Test {
    let scenario = Scenario::new().await?;
    let api_version = format!("{}.example.com/v1", scenario.namespace);
    let group = api_version.trim_end_matches("/v1");
    let rule = json!({"apiGroups": [group], "resources": ["*"], "verbs": ["*"]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "own"}, "rules": [rule]});
    scenario.kubectl_with("create -f -", &role.to_string()).await?;
    scenario
        .kubectl("create rolebinding own --role=own --serviceaccount=default:taskaction-operator")
        .await?;
    let kinds = json!([{"apiVersion": api_version, "kind": "Query", "resource": "queries"}, {"apiVersion": api_version, "kind": "Never"}]);
    let config = scenario.write("config", &json!({"allowedKinds": kinds}))?;
    let _operator = scenario
        .operator(&format!("--config={config} --system-failure-backoff=1500ms"))
        .await?;
    let work = |kind: &str| {
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "kube-system"}});
        json!({"resource": {"manifest": object, "succeededWhen": "self.status.rows > 0", "failedWhen": "has(self.status.message)"}})
    };
    scenario.create("never", &work("Never")).await?;
    scenario
        .create(
            "late",
            &work("Query").with("retries", 1).with("retryBackoff", "0s"),
        )
        .await?;
    assert!(
        scenario
            .waits_for("late", "SystemFailure")
            .await?
            .message()
            .contains("is its CRD installed?")
    );
    install_query_crd(&scenario, group).await?;

    for (name, spec, words) in [
        (
            "syntax",
            work("Query").with("resource.failedWhen", "self.status =="),
            "spec.resource.failedWhen: does not compile",
        ),
        (
            "ruleless",
            work("Query").with("resource.succeededWhen", Value::Null),
            "spec.resource.succeededWhen: is needed",
        ),
        (
            "forbidden",
            as_job(scripted("run")),
            "{apiVersion: batch/v1, kind: Job} to the chart's value allowedKinds",
        ),
    ] {
        scenario.create(name, &spec).await?;
        assert!(
            scenario
                .fails(name, "InvalidSpec", words)
                .await?
                .attempt_history
                .is_empty()
        );
        taskaction(
            &scenario,
            2,
            &format!("preview --offline --config {config} -f -"),
            &manifest(name, &spec).to_string(),
        )
        .await?;
    }
    for (name, status) in [
        ("late-0", json!({"message": "no such table"})),
        ("late-1", json!({"rows": 3})),
    ] {
        let path = format!(
            "/apis/{api_version}/namespaces/{}/queries/{name}",
            scenario.namespace
        );
        eventually(async || {
            scenario
                .cluster
                .call("PATCH", &path, &json!({"status": status}))
                .await
        })
        .await?;
    }
    assert_eq!(counters(&scenario.reaches("late", "Completed").await?), [2, 0, 0]);
    assert!(
        taskaction(&scenario, 0, "why late", "")
            .await?
            .out
            .contains("Query late-0 failed: no such table")
    );
    scenario
        .fails("never", "MaxSystemFailuresExceeded", "has no namespaced kind")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_copy_of_a_jobs_pod_gives_no_result_and_holds_nothing_up() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = as_job(scripted("run")).with("concurrency", json!({"key": "k", "limit": 1}));
    scenario.create("task", &spec).await?;
    let mut pods = scenario
        .object(&scenario.path("pods"), |pods| {
            pods["items"][0]["status"]["phase"] == "Running"
        })
        .await?;
    let pod = pods["items"][0].take();
    for name in ["finished-copy", "running-copy"] {
        // With the Job's selector, the Job would adopt it.
        let mut labels = pod["metadata"]["labels"].as_object().cloned().unwrap();
        labels.retain(|label, _| !label.ends_with("controller-uid"));
        let metadata = json!({"name": name, "labels": labels, "annotations": pod["metadata"]["annotations"]});
        scenario
            .cluster
            .call(
                "POST",
                &scenario.path("pods"),
                &scripted("run")["template"].take().with("metadata", metadata),
            )
            .await?;
    }
    let path = scenario.path("pods/finished-copy");
    scenario.exit("finished-copy", 0).await?;
    let forged = scenario
        .cluster
        .get(&path)
        .await?
        .with("status.containerStatuses.0.state.terminated.message", "forged");
    scenario
        .cluster
        .call("PUT", &format!("{path}/status"), &forged)
        .await?;

    scenario
        .create(
            "next",
            &scripted("exit 0").with("concurrency", &spec["concurrency"]),
        )
        .await?;
    scenario
        .exit(pod["metadata"]["name"].as_str().unwrap(), 0)
        .await?;
    assert_eq!(scenario.reaches("task", "Completed").await?.result, None);
    scenario.reaches("next", "Completed").await.map(drop)
}
