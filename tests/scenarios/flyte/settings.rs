//! Flyte's settings, and the fields that its later versions add.

use std::{future::ready, sync::Arc};

use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use taskaction_testbed::{
    node,
    server::{full, serve},
    spec::Edit,
    wait::until,
};

use super::rig::{Rig, template};
use crate::{Test, counters};

#[tokio::test]
async fn the_projects_pod_template_applies_and_a_field_that_we_do_not_know_is_reported() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let spec = json!({"nodeName": node::NAME, "hostname": "of-the-project", "containers": [{"name": "default", "image": "none"}]});
    rig.cluster
        .call(
            "POST",
            &rig.path("podtemplates"),
            &json!({"metadata": {"name": "project"}, "template": {"spec": spec}}),
        )
        .await?;
    for (run, own, hostname) in [
        ("plain", "", json!("of-the-project")),
        ("own", "default", json!(null)),
    ] {
        rig.submit_with(
            run,
            template().with("metadata.podTemplateName", own),
            "exit 0",
            "spec.podTemplateName",
            json!("project"),
        )
        .await?;
        assert_eq!(
            rig.object(&rig.path(&format!("pods/{run}-0")), |_| true).await?["spec"]["hostname"],
            hostname
        );
    }
    rig.submit_with(
        "newer",
        template(),
        "exit 0",
        "spec.recoveredFrom",
        json!({"run": "a"}),
    )
    .await?;
    assert!(
        rig.reaches("newer", "Completed")
            .await?
            .true_condition("FieldIgnored")
            .unwrap()
            .message
            .starts_with("spec.recoveredFrom")
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_change_of_flytes_files_applies_without_a_restart_unless_it_is_broken() -> Test {
    let rig = Rig::new().await?;
    let operator = rig.start("").await?;
    rig.submit("before", template(), "run").await?;
    rig.reaches("before", "Executing").await?;
    rig.write("flytes", &"plugins: [")?;
    until("it has refused the file", || {
        operator.log().contains("keeping the last")
    })
    .await?;
    rig.write(
        "flytes",
        &rig.config.clone().with("plugins.k8s.default-labels.team", "new"),
    )?;
    until("it has read the file", || {
        operator.log().contains("config has changed")
    })
    .await?;
    rig.submit("after", template(), "exit 0").await?;
    rig.object(&rig.path("pods/after-0"), |pod| {
        pod["metadata"]["labels"]["team"] == "new"
    })
    .await?;
    rig.exit("before-0", 0).await?;
    assert_eq!(counters(&rig.reaches("before", "Completed").await?), [1, 0, 0]);
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_bucket_in_another_region_is_found() -> Test {
    let mut rig = Rig::new().await?;
    let tokens = Arc::new(Mutex::new(Vec::new()));
    let seen = tokens.clone();
    let s3 = serve(None, move |request| {
        let header = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        seen.lock().push(header("x-amz-security-token").to_owned());
        let code = if header("authorization").contains("/eu-west-1/") {
            404
        } else {
            301
        };
        ready(
            Response::builder()
                .status(code)
                .header("x-amz-bucket-region", "eu-west-1")
                .body(full(""))
                .map_err(Into::into),
        )
    })
    .await?;
    let endpoint = format!("http://127.0.0.1:{}", s3.port);
    let stow = json!({"endpoint": endpoint, "access_key_id": "key", "secret_key": "secret", "token": "session", "region": "us-east-1"});
    rig.config["storage"] = json!({"container": "data", "stow": {"kind": "s3", "config": stow}});
    rig.bucket = "s3://data".to_owned();
    rig.options["storagePrefixes"] = json!(null);
    let _operator = rig.start("--max-system-failures=0").await?;
    rig.submit("r", template(), "exit 0").await?;
    rig.reaches("r", "Completed").await?;
    assert_eq!(tokens.lock().last().map(String::as_str), Some("session"));
    rig.check().await.map(drop)
}

#[tokio::test]
async fn another_executor_at_work_is_reported() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    rig.submit("r", template(), "run").await?;
    for time in ["first", "second"] {
        rig.until("r", |status| {
            status.reason() == "Executing" && status.plugin_state.is_none()
        })
        .await?;
        let theirs = json!({"status": {"pluginState": "AAEC", "pluginStateVersion": 1, "stateJson": time}});
        rig.cluster
            .call("PATCH", &(rig.action_path("r") + "/status"), &theirs)
            .await?;
    }
    assert!(rig.event("AnotherExecutor").await?.contains("park it"));
    rig.exit("r-0", 0).await?;
    rig.check().await.map(drop)
}
