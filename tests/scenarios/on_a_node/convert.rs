//! A Job and its conversion, side by side.

use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, shell},
};

use crate::{Test, cli::taskaction};

const SAY: &str = "echo $OLD_NAME $NAME $JOB_COMPLETION_INDEX";

/// A Job whose container has the labels `job-name` in variables.
fn job(name: &str, script: &str) -> Value {
    let variable = |name: &str, label: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{label}']")}}});
    let env = [
        variable("OLD_NAME", "job-name"),
        variable("NAME", "batch.kubernetes.io/job-name"),
    ];
    let mut spec = as_job(shell(script).with("template.spec.containers.0.env", env));
    spec["resource"]["manifest"].take().with("metadata.name", name)
}

/// The lines that the Pods with this `job-name` have printed.
async fn output(scenario: &Scenario, name: &str) -> anyhow::Result<Vec<String>> {
    let logs = scenario
        .kubectl(&format!("logs -l job-name={name} --all-containers"))
        .await?;
    let mut lines: Vec<_> = logs.lines().map(str::to_owned).collect();
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn a_converted_job_has_the_same_outcome_and_the_same_output() -> Test {
    let originals = Scenario::new().await?;
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let upload = shell("sleep 2; echo upload; exit 1")["template"]["spec"]["containers"][0]
        .take()
        .with("name", "upload");
    let mut two = job("two-containers", SAY);
    two["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(upload);
    let fatal = json!([{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}}]);
    let jobs = [
        job("plain", SAY),
        two,
        job("retried", &format!("{SAY}; exit 1")).with("spec.backoffLimit", 1),
        job("fatal", &format!("{SAY}; exit 2"))
            .with("spec.backoffLimit", 5)
            .with("spec.podFailurePolicy.rules", fatal),
        job("indexed", SAY)
            .with("spec.completionMode", "Indexed")
            .with("spec.completions", 2),
        job("independent", &format!("{SAY}; [ $JOB_COMPLETION_INDEX != 1 ]"))
            .with("spec.completionMode", "Indexed")
            .with("spec.completions", 3)
            .with("spec.parallelism", 3)
            .with("spec.backoffLimit", Value::Null)
            .with("spec.backoffLimitPerIndex", 0),
        job(
            "scratch",
            &format!("[ -e /v/seen ] && {SAY} && exit; touch /v/seen; exit 1"),
        )
        .with("spec.backoffLimit", 3)
        .with("spec.template.spec.restartPolicy", "OnFailure")
        .with(
            "spec.template.spec.volumes",
            json!([{"name": "v", "emptyDir": {}}]),
        )
        .with(
            "spec.template.spec.containers.0.volumeMounts",
            json!([{"name": "v", "mountPath": "/v"}]),
        ),
    ];
    try_join_all(jobs.iter().map(async |job| {
        let name = job["metadata"]["name"].as_str().unwrap();
        originals.kubectl_with("create -f -", &job.to_string()).await?;
        let converted = taskaction(&scenario, 0, "convert -f -", &job.to_string())
            .await?
            .out;
        scenario.kubectl_with("create -f -", &converted).await?;

        let has = |job: &Value, kind: &str| {
            job["status"]["conditions"]
                .to_string()
                .contains(&format!(r#""type":"{kind}""#))
        };
        let path = format!("/apis/batch/v1/namespaces/{}/jobs/{name}", originals.namespace);
        let ended = originals
            .object(&path, |job| has(job, "Complete") || has(job, "Failed"))
            .await?;
        scenario
            .reaches(
                name,
                if has(&ended, "Complete") {
                    "Completed"
                } else {
                    "PermanentFailure"
                },
            )
            .await?;
        let expected = output(&originals, name).await?;
        assert!(
            expected
                .iter()
                .any(|line| line.starts_with(&format!("{name} {name}"))),
            "{expected:?}"
        );
        assert_eq!(output(&scenario, name).await?, expected);
        anyhow::Ok(())
    }))
    .await?;
    scenario.check().await.map(drop)
}
