//! Taking over from Flyte's executor, and living beside its services.

use std::fs;

use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    node,
    process::Signal,
    spec::{Edit, scripted},
};

use super::rig::{Rig, template};
use crate::{QUICK, Test, chart::helm, cli::taskaction, counters, documented};

#[tokio::test]
async fn an_action_that_flyte_started_is_adopted_with_its_pod() -> Test {
    let rig = Rig::new().await?;
    begun_by_flyte(&rig, &["flyte/flytek8s"]).await?;
    let _operator = rig.start("").await?;
    rig.until("r", |status| {
        status.attempt_history.len() == 1 && status.plugin_state.is_none()
    })
    .await?;
    rig.exit("r-1", 0).await?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [2, 0, 0]);
    rig.event_of("r", 2, "SUCCEEDED").await?;
    rig.settled("r").await?;
    rig.object(&rig.path("pods/r-1"), |pod| {
        pod["metadata"]["finalizers"].is_null()
    })
    .await?;
    assert_eq!(rig.proxy.count("POST pods"), 0);
    rig.check().await.map(drop)
}

/// An action and its Pod as Flyte's executor leaves them while the task runs.
async fn begun_by_flyte(rig: &Rig, pod_finalizers: &[&str]) -> Test {
    let action = rig
        .submit("r", template().with("metadata.retries.retries", 3), "run")
        .await?;
    let owner = json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": "r", "uid": action["metadata"]["uid"], "controller": true});
    let metadata = json!({
        "name": "r-1", "labels": {"flyte.org/managed": "true", "attempt": "2"}, "annotations": {node::SCRIPT: "run"},
        "finalizers": pod_finalizers, "ownerReferences": [owner],
    });
    rig.cluster
        .call(
            "POST",
            &rig.path("pods"),
            &scripted("")["template"].take().with("metadata", metadata),
        )
        .await?;
    let progressing = json!({"type": "Progressing", "status": "True", "reason": "Executing", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"attempts": 2, "pluginPhase": "PhaseRunning", "pluginPhaseVersion": 1, "pluginState": "AAEC", "pluginStateVersion": 1, "conditions": [progressing]});
    rig.cluster
        .call(
            "PATCH",
            &(rig.action_path("r") + "/status"),
            &json!({"status": status}),
        )
        .await?;
    rig.cluster
        .call(
            "PATCH",
            &rig.action_path("r"),
            &json!({"metadata": {"finalizers": ["flyte.org/plugin-finalizer"]}}),
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn an_adopted_pod_that_is_deleted_while_the_operator_is_down_keeps_its_result() -> Test {
    let rig = Rig::new().await?;
    begun_by_flyte(&rig, &[]).await?;
    let mut operator = rig.start(QUICK).await?;
    rig.until("r", |status| status.attempt_history.len() == 1).await?;
    operator.stop(Signal::KILL).await?;
    rig.exit("r-1", 0).await?;
    rig.delete(&rig.path("pods/r-1")).await?;

    let _operator = rig.start(QUICK).await?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [2, 0, 0]);
    assert_eq!(rig.proxy.count("POST pods"), 0);
    rig.gone(&rig.path("pods/r-1")).await
}

#[tokio::test]
async fn an_operator_that_is_not_set_up_for_an_action_of_flytes_leaves_it_alone() -> Test {
    for settings in [json!({}), json!({"flyte": {"namespaces": ["elsewhere"]}})] {
        let rig = Rig::new().await?;
        begun_by_flyte(&rig, &["flyte/flytek8s"]).await?;
        let operator = rig
            .operator(&format!("--config={}", rig.write("own", &settings)?))
            .await?;
        assert!(rig.event("LeftAlone").await?.contains("Flyte's executor"));
        // This one is reconciled after all that were there at the start.
        rig.create("plain", &json!({"sleep": "0s"})).await?;
        rig.reaches("plain", "Completed").await?;
        let writes = rig
            .proxy
            .calls()
            .into_iter()
            .filter(|call| call.is_write() && call.is_work());
        assert_eq!(writes.count(), 2, "only the Event and the plain action's status");
        assert_eq!(rig.status("r").await?.reason(), "Executing");
        operator
            .shows("taskaction_active{phase=\"PhaseRunning\"} 0")
            .await?;
        assert_eq!(taskaction(&rig, 0, "release --force", "").await?.out, "");
    }
    Ok(())
}

#[tokio::test]
async fn a_status_written_without_our_fields_is_rebuilt_from_the_pods() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.start(QUICK).await?;
    rig.submit("r", template(), "run").await?;
    rig.delete(&rig.path(&format!("pods/{}", rig.running_pod("r").await?)))
        .await?;
    rig.until("r", |status| status.relaunches == 1).await?;
    let replacement = rig.running_pod("r").await?;
    assert!(
        documented(&rig, "flyte.md", "unknown workload")
            .await
            .is_ok_and(|blockers| blockers.contains(&replacement))
    );
    for restart in [false, true] {
        if restart {
            operator.stop(Signal::KILL).await?;
        }
        let dropped =
            json!({"status": {"attemptHistory": null, "relaunches": null, "target": null, "queuedAt": null}});
        rig.cluster
            .call("PATCH", &(rig.action_path("r") + "/status"), &dropped)
            .await?;
        if restart {
            operator = rig.start(QUICK).await?;
        }
        rig.until("r", |status| {
            status.relaunches == 1 && status.attempt_history.iter().any(|it| it.workload == replacement)
        })
        .await?;
    }
    rig.exit(&replacement, 0).await?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [1, 0, 1]);
    assert_eq!(documented(&rig, "flyte.md", "unknown workload").await?, "");
    assert_eq!(rig.check().await?.pods, 2);
    Ok(())
}

/// A chart that, like Flyte's, has the CRD among its templates and no way to leave it out.
fn stand_in_chart() -> anyhow::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let mut crd: Value = json!(taskaction_api::crd());
    let status = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties");
    status
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| name != "relaunches"));
    fs::create_dir(folder.path().join("templates"))?;
    fs::write(
        folder.path().join("Chart.yaml"),
        "{apiVersion: v2, name: flyte-binary, version: 2.0.0}",
    )?;
    fs::write(
        folder.path().join("templates/crd.yaml"),
        serde_saphyr::to_string(&crd)?,
    )?;
    fs::write(
        folder.path().join("templates/config.yaml"),
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: flyte-binary-config}\n",
    )?;
    Ok(folder)
}

#[tokio::test]
async fn the_crd_passes_from_flytes_chart_to_ours_and_survives_its_upgrade_and_uninstall() -> Test {
    let cluster = Cluster::private(false).await?;
    let chart = stand_in_chart()?;
    let plugins = tempfile::tempdir()?;
    let helm = async |arguments: &str| {
        let mut command = cluster.tool("helm");
        command.env("HELM_DATA_HOME", plugins.path());
        helm(command, arguments).await
    };
    let is_ours = async || {
        anyhow::Ok(
            cluster
                .kubectl("get crd taskactions.flyte.org -o json")
                .await?
                .contains("\"relaunches\""),
        )
    };
    let flyte = format!("flyte {} -n flyte", chart.path().display());
    helm(&format!("install {flyte} --create-namespace")).await?;
    let action = taskaction_testbed::spec::manifest("r", &json!({"taskTemplate": "AA=="}))
        .with("metadata.namespace", "flyte");
    taskaction_testbed::wait::eventually(async || cluster.apply(&action).await).await?;

    let filter = taskaction_testbed::repository("charts/without-taskaction-crd");
    let is_helm_3 = helm("version --short").await?.starts_with("v3");
    let (renderer, conflicts) = if is_helm_3 {
        (filter.join("filter").display().to_string(), "")
    } else {
        helm(&format!("plugin install {}", filter.display())).await?;
        ("without-taskaction-crd".to_owned(), " --force-conflicts")
    };
    let flyte_without_its_crd = format!("upgrade {flyte} --post-renderer={renderer}");
    cluster
        .kubectl("annotate crd taskactions.flyte.org helm.sh/resource-policy=keep")
        .await?;
    helm(&flyte_without_its_crd).await?;
    let values = taskaction_testbed::repository("examples/values/flyte.yaml");
    helm(&format!(
        "install op CHART -n flyte -f {} --take-ownership{conflicts}",
        values.display()
    ))
    .await?;
    assert!(
        helm(&format!("upgrade {flyte}")).await.is_err(),
        "an upgrade that forgets the post-renderer does no harm"
    );
    for step in [flyte_without_its_crd.as_str(), "uninstall flyte -n flyte"] {
        helm(step).await?;
        assert!(is_ours().await?, "{step}");
        cluster.kubectl("get taskaction r -n flyte").await?;
    }
    helm("uninstall op -n flyte --no-hooks").await?;
    helm(&format!("install {flyte} --take-ownership{conflicts}")).await?;
    assert!(!is_ours().await?);
    cluster.kubectl("get taskaction r -n flyte").await.map(drop)
}
