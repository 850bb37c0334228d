//! Labels only find candidates: a workload stays ours without them, and a copy of them makes nothing ours.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use taskaction_cluster::{Collection, Key};
use taskaction_testbed::{
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
};

use crate::{Test, counters};

#[tokio::test]
async fn a_pod_that_loses_its_labels_and_its_owner_is_still_the_only_one() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    let strip = async |name: &str| {
        let bare = json!({"metadata": {"labels": null, "ownerReferences": null}});
        scenario
            .cluster
            .call("PATCH", &scenario.path(&format!("pods/{name}-0")), &bare)
            .await
    };
    for name in ["seen", "unseen"] {
        scenario.create(name, &scripted("run")).await?;
        scenario.reaches(name, "Executing").await?;
    }
    strip("seen").await?;
    scenario
        .object(&scenario.path("pods/seen-0"), |pod| {
            pod["metadata"]["labels"].is_object()
        })
        .await?;
    operator.stop(Signal::KILL).await?;
    strip("unseen").await?;
    let _operator = scenario.operator("").await?;
    for name in ["seen", "unseen"] {
        scenario.exit(&format!("{name}-0"), 0).await?;
        assert_eq!(counters(&scenario.reaches(name, "Completed").await?), [1, 0, 0]);
        let pod = scenario.path(&format!("pods/{name}-0"));
        scenario
            .object(&pod, |pod| pod["metadata"]["finalizers"].is_null())
            .await?;
    }
    assert_eq!(scenario.proxy.count("POST pods"), 2);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_action_and_its_pod_that_are_restored_from_a_backup_go_on_together() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    scenario.create("task", &scripted("run")).await?;
    scenario.reaches("task", "Executing").await?;
    operator.stop(Signal::KILL).await?;
    let path = scenario.path("pods/task-0");
    let backup = scenario.cluster.get(&path).await?;
    scenario
        .cluster
        .call("PATCH", &path, &json!({"metadata": {"finalizers": null}}))
        .await?;
    scenario.delete(&scenario.action_path("task")).await?;
    scenario.gone(&path).await?;

    // As a backup tool does, this leaves out UIDs, owners and status. The checker knows a Pod's action
    // by the UID label, so a second one starts here.
    let scenario = scenario.with_new_checker();
    let restored = [
        "metadata.uid",
        "metadata.resourceVersion",
        "metadata.ownerReferences",
        "status",
    ]
    .into_iter()
    .fold(backup, |pod, field| pod.with(field, Value::Null));
    let pod = scenario
        .cluster
        .call("POST", &scenario.path("pods"), &restored)
        .await?;
    scenario.create("task", &scripted("run")).await?;
    let _operator = scenario.operator("").await?;
    let status = scenario.reaches("task", "Executing").await?;
    assert_eq!(json!(status.attempt_history[0].uid), pod["metadata"]["uid"]);
    scenario.exit("task-0", 0).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    assert_eq!(scenario.proxy.count("POST pods"), 1);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_copy_of_a_workload_is_neither_stopped_nor_taken_for_it() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario
        .create(
            "task",
            &as_job(scripted("run")).with("resource.runningWhen", "self.status.active > 0"),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", scenario.namespace);
    let original = scenario.cluster.get(&format!("{jobs}/task-0")).await?["metadata"].take();
    let metadata = json!({"name": "debug", "labels": original["labels"], "annotations": original["annotations"], "finalizers": original["finalizers"]});
    let copy = as_job(scripted("exit 1"))["resource"]["manifest"]
        .take()
        .with("metadata", metadata);
    scenario.cluster.call("POST", &jobs, &copy).await?;
    scenario
        .object(&format!("{jobs}/debug"), |job| job["status"]["failed"] == 1)
        .await?;
    scenario.edit("task", json!({"abort": true})).await?;
    scenario.reaches("task", "Aborted").await?;
    scenario.gone(&format!("{jobs}/task-0")).await?;
    let is_free = |job: &Value| {
        job["metadata"]["finalizers"].is_null() && job["metadata"]["deletionTimestamp"].is_null()
    };
    scenario.object(&format!("{jobs}/debug"), is_free).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_finished_pod_loses_its_managed_fields_unless_someone_may_need_them() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let apply = async |pod: &str, metadata: Value| {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata.with("name", pod)});
        scenario
            .kubectl_with("apply --server-side --field-manager=other -f -", &pod.to_string())
            .await
    };
    for (name, of_another) in [
        ("alone", None),
        ("labelled", Some(json!({"labels": {"example.com/other": "yes"}}))),
        ("held", Some(json!({"finalizers": ["example.com/other"]}))),
    ] {
        let pod = format!("{name}-0");
        let path = scenario.path(&format!("pods/{name}-0"));
        scenario.create(name, &scripted("run")).await?;
        scenario.reaches(name, "Executing").await?;
        if let Some(metadata) = &of_another {
            apply(&pod, metadata.clone()).await?;
        }
        scenario.exit(&pod, 0).await?;
        let is_released = |pod: &Value| !pod["metadata"]["finalizers"].to_string().contains("taskaction");
        let released = scenario.object(&path, is_released).await?;
        assert_eq!(
            released["metadata"]["managedFields"].is_array(),
            of_another.is_some(),
            "{name}"
        );

        // An apply that leaves its fields out takes them back only if the server knows whose they are.
        apply(&pod, json!({})).await?;
        let metadata = scenario.cluster.get(&path).await?["metadata"].take();
        assert!(metadata["finalizers"].is_null() && metadata["labels"]["example.com/other"].is_null());
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_release_from_a_stale_cache_spares_another_finalizer_and_another_pod() -> Test {
    let scenario = Scenario::new().await?;
    let pods = Collection::of::<Pod>(scenario.cluster.client.clone());
    let key = Key::new(&scenario.namespace, "pod");
    let pod = (scripted("pending")["template"]
        .take()
        .with("metadata.name", "pod"))
    .with("metadata.finalizers", ["example.com/ours"]);
    let created = pods.create(&scenario.namespace, &pod).await?;
    let path = scenario.path("pods/pod");

    assert!(
        pods.remove_finalizers_and_managed_fields(&key, "earlier", &["example.com/ours"])
            .await
            .is_err()
    );
    assert_eq!(
        scenario.cluster.get(&path).await?["metadata"]["finalizers"],
        json!(["example.com/ours"])
    );

    let both = json!({"metadata": {"finalizers": ["example.com/ours", "example.com/other"]}});
    scenario.cluster.call("PATCH", &path, &both).await?;
    pods.remove_finalizers_and_managed_fields(&key, created.uid(), &["example.com/ours"])
        .await?;
    let metadata = scenario.cluster.get(&path).await?["metadata"].take();
    assert_eq!(metadata["finalizers"], json!(["example.com/other"]));
    assert!(metadata["managedFields"].is_array());
    pods.remove_finalizers(&key, created.uid(), &["example.com/other"])
        .await?;
    Ok(())
}
