//! The Dockerfile's image, installed by the chart, under the chart's permissions.

use std::{fs, path::Path};

use taskaction_testbed::{
    process::{built, run},
    repository,
    scenario::Scenario,
    spec::shell,
};
use tokio::process::Command;

use crate::{Test, chart::helm, documented};

/// The test build is linked dynamically, so its libraries go into the image with it.
async fn load_image(name: &str) -> Test {
    let (context, program) = (tempfile::tempdir()?, built("taskaction-operator")?);
    let libraries = run(Command::new("ldd").arg(&program), "").await?;
    let libraries =
        libraries.split_whitespace().filter_map(|word| Some((Path::new(word), word.strip_prefix('/')?)));
    for (from, to) in libraries.chain([(program.as_path(), "taskaction-operator")]) {
        let to = context.path().join("dist").join(to);
        fs::create_dir_all(to.parent().unwrap_or(&to))?;
        fs::copy(from, to)?;
    }
    let mut build = Command::new(repository("tests/cluster/load-image"));
    build
        .args([name, "--build-arg=SOURCE=prebuilt", "--file"])
        .arg(repository("Dockerfile"))
        .arg(context.path());
    run(&mut build, "").await.map(drop)
}

#[tokio::test]
async fn helm_install_kubectl_apply_and_helm_uninstall() -> Test {
    let scenario = Scenario::new().await?;
    let (cluster, namespace) = (&scenario.cluster, &scenario.namespace);
    let home = format!("{namespace}-operator");
    cluster.add_namespace(&home).await?;
    cluster.kubectl(&format!("label namespace {home} pod-security.kubernetes.io/enforce=restricted")).await?;
    load_image(&format!("docker.io/library/taskaction-operator:{}", env!("CARGO_PKG_VERSION"))).await?;
    helm(
        cluster.tool("helm"),
        &format!("install op CHART -n {home} --wait --timeout=3m --set=namespaces={{{namespace}}}"),
    )
    .await?;

    scenario.kubectl(&format!("apply -f {}", repository("examples/hello.yaml").display())).await?;
    scenario.kubectl("wait --for=condition=Succeeded --timeout=2m taskaction/hello").await?;
    assert!(scenario.kubectl("get taskactions").await?.contains("Completed"));
    assert_eq!(scenario.kubectl("logs hello-0").await?, "hello\n");
    scenario.create("fails", &shell("exit 4")).await?;
    assert!(scenario.event("NonZeroExit").await?.contains("code 4"));

    scenario.create("runs", &shell("sleep 600")).await?;
    scenario.reaches("runs", "Executing").await?;
    // Helm's own --wait can give up at once on a Deployment that is still terminating.
    helm(cluster.tool("helm"), &format!("uninstall op -n {home}")).await?;
    scenario.object(&format!("/api/v1/namespaces/{home}/pods"), |pods| pods["items"][0].is_null()).await?;
    scenario.delete(&scenario.action_path("runs")).await?;
    scenario.object(&scenario.path("pods/runs-0"), |pod| pod["status"]["phase"] == "Failed").await?;
    documented(&scenario, "install.md", "deleteFromPrimitiveList").await?;
    scenario.gone(&scenario.path("pods/runs-0")).await?;
    scenario.check().await.map(drop)
}
