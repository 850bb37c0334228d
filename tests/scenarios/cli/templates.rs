//! Files and objects as templates, and answers that must agree with each other.

use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_indexed_job, manifest, scripted},
    wait::eventually,
};

use super::{plugin, taskaction};
use crate::{Test, chart::helm};

#[tokio::test]
async fn flags_change_a_file_a_job_a_pod_a_cronjob_and_an_earlier_action_alike() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = scripted("exit 1")
        .with("template.spec.restartPolicy", "Never")
        .with("template.spec.containers.0.args", ["old"]);
    let metadata = json!({"name": "model"});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec["template"]["spec"]});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": {"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": spec}}});
    scenario.kubectl_with("create -f -", &cron.to_string()).await?;
    scenario.create("model", &spec).await?;
    scenario.reaches("model", "PermanentFailure").await?;
    let flags = "--dry-run -o json --image new -e A=$1 --timeout 2d --ttl 1d --secret keys --secret tls:/tls --volume data:/data \
        --service-account runner --node-selector pool=gpu -- train";
    for (command, input) in [
        ("run -f -", manifest("model", &spec)),
        ("run -f -", job.clone()),
        ("run -f -", pod),
        ("run --from cronjob/model", Value::Null),
        ("run --from ta/model", Value::Null),
        ("retry model", Value::Null),
    ] {
        let printed = taskaction(&scenario, 0, &format!("{command} {flags}"), &input.to_string())
            .await?
            .out;
        let action: Value = serde_json::from_str(
            &scenario
                .kubectl_with("create --dry-run=server -o json -f -", &printed)
                .await?,
        )?;
        let (spec, pod) = (&action["spec"], &action["spec"]["template"]["spec"]);
        let main = &pod["containers"][0];
        assert!(
            action["metadata"]["generateName"]
                .as_str()
                .is_some_and(|it| it.starts_with("model-")),
            "{printed}"
        );
        assert_eq!(
            json!([
                spec["timeout"],
                spec["ttlSecondsAfterFinished"],
                pod["serviceAccountName"],
                pod["nodeSelector"]["pool"],
                main["image"],
                main["command"],
                main["args"]
            ]),
            json!(["48h", 86400, "runner", "gpu", "new", ["train"], null]),
        );
        assert_eq!(
            json!([
                main["env"][0]["name"],
                main["envFrom"][0]["secretRef"]["name"],
                main["volumeMounts"][1]["mountPath"],
                pod["volumes"][1]["persistentVolumeClaim"]["claimName"]
            ]),
            json!(["A", "keys", "/data", "data"]),
        );
    }
    for command in ["run -f -", "convert -f -"] {
        let said = taskaction(
            &scenario,
            2,
            command,
            &job.clone().with("kind", "JOB").to_string(),
        )
        .await?;
        assert!(said.err.contains("is JOB, but must be spelt Job"), "{said:?}");
    }
    Ok(())
}

#[tokio::test]
async fn why_and_wait_agree_on_a_set_and_notice_an_absent_operator() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    taskaction(
        &scenario,
        0,
        "run -d -l set=a -f -",
        &manifest("flaky", &scripted("run")).to_string(),
    )
    .await?;
    scenario.exit("flaky-0", 1).await?;
    scenario.reaches("flaky", "PermanentFailure").await?;
    let copy: Value = serde_json::from_str(&taskaction(&scenario, 0, "retry flaky -o json", "").await?.out)?;
    scenario
        .exit(&format!("{}-0", copy["metadata"]["name"].as_str().unwrap()), 0)
        .await?;
    assert_eq!(
        taskaction(&scenario, 0, "wait -l set=a", "").await?.out,
        taskaction(&scenario, 0, "why -l set=a", "").await?.out
    );

    scenario
        .create("train.v1.2", &as_indexed_job(scripted("exit 0"), 2))
        .await?;
    assert!(
        scenario
            .reaches("train.v1.2", "Completed")
            .await?
            .duration
            .is_some()
    );

    for name in ["ends", "aborted"] {
        scenario.create(name, &scripted("run")).await?;
        scenario.reaches(name, "Executing").await?;
    }
    operator.stop(Signal::KILL).await?;
    scenario.exit("ends-0", 0).await?;
    assert!(
        taskaction(&scenario, 3, "abort aborted", "")
            .await?
            .err
            .contains("no operator seems")
    );
    for name in ["ends", "aborted"] {
        eventually(async || {
            let said = taskaction(&scenario, 0, &format!("why {name}"), "").await?;
            anyhow::ensure!(said.out.contains("no operator seems"), "{said:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_ordinary_user_previews_with_the_installed_targets_or_else_without_them() -> Test {
    let cluster = Cluster::private(true).await?;
    cluster
        .kubectl("create rolebinding ada --clusterrole=edit --user=ada")
        .await?;
    cluster.add_namespace("taskaction").await?;
    let action = manifest("far", &scripted("run").with("targets", ["east"])).to_string();
    let preview = async || {
        plugin(
            cluster.kubeconfig(),
            &["preview", "--as=ada", "-f", "-"],
            action.as_bytes(),
        )
        .await
    };
    let said = preview().await?;
    assert!(
        said.code == 0 && said.err.contains("skipped the installed operator's targets"),
        "{said:?}"
    );

    let target =
        r#"[{"name":"east","namespace":"batch","allowedNamespaces":["*"],"kubeconfig":"{hunter2}"}]"#;
    let template = format!(
        "template taskaction-operator CHART -n taskaction -s templates/public-settings.yaml --set-json=targets={target}"
    );
    let public = helm(cluster.tool("helm"), &template).await?;
    assert!(!public.contains("hunter2"));
    cluster.kubectl_with("apply -f -", &public).await?;
    eventually(async || {
        let said = preview().await?;
        anyhow::ensure!(
            said.code == 0 && said.out.contains("namespace: batch"),
            "{said:?}"
        );
        Ok(())
    })
    .await
}
