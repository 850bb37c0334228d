//! The Dockerfile's image, installed by the chart, under the chart's permissions.

use taskaction_testbed::{repository, scenario::Scenario, spec::shell};

use super::images;
use crate::{Test, chart::helm, cli::taskaction};

#[tokio::test]
async fn helm_install_kubectl_apply_and_helm_uninstall() -> Test {
    let scenario = Scenario::new().await?;
    let cluster = &scenario.cluster;
    let namespace = &scenario.namespace;
    let home = format!("{namespace}-operator");
    cluster.add_namespace(&home).await?;
    cluster
        .kubectl(&format!(
            "label namespace {home} pod-security.kubernetes.io/enforce=restricted"
        ))
        .await?;
    images::load_operator(&format!(
        "docker.io/library/taskaction-operator:{}",
        env!("CARGO_PKG_VERSION")
    ))
    .await?;
    helm(
        cluster.tool("helm"),
        &format!("install op CHART -n {home} --wait --timeout=3m --set=namespaces={{{namespace}}}"),
    )
    .await?;

    scenario
        .kubectl(&format!(
            "apply -f {}",
            repository("examples/hello.yaml").display()
        ))
        .await?;
    scenario
        .kubectl("wait --for=condition=Succeeded --timeout=2m taskaction/hello")
        .await?;
    assert!(scenario.kubectl("get taskactions").await?.contains("Completed"));
    assert_eq!(scenario.kubectl("logs hello-0").await?, "hello\n");
    scenario.create("fails", &shell("exit 4")).await?;
    assert!(scenario.event("NonZeroExit").await?.contains("code 4"));

    scenario.create("runs", &shell("sleep 600")).await?;
    scenario.reaches("runs", "Executing").await?;
    assert!(
        taskaction(&scenario, 2, "release", "")
            .await?
            .err
            .contains("still installed")
    );
    // Helm's own --wait can give up at once on a Deployment that is still terminating.
    helm(cluster.tool("helm"), &format!("uninstall op -n {home}")).await?;
    scenario
        .object(&format!("/api/v1/namespaces/{home}/pods"), |pods| {
            pods["items"][0].is_null()
        })
        .await?;
    scenario.delete(&scenario.action_path("runs")).await?;
    scenario
        .object(&scenario.path("pods/runs-0"), |pod| {
            pod["status"]["phase"] == "Failed"
        })
        .await?;
    assert!(
        taskaction(&scenario, 0, "release", "")
            .await?
            .out
            .contains("pod/runs-0 in ")
    );
    scenario.gone(&scenario.path("pods/runs-0")).await?;
    scenario.check().await.map(drop)
}
