//! The files that a release publishes, made from the test build.

use std::fs;

use taskaction_testbed::{
    cluster::Cluster,
    process::run,
    repository,
    spec::{Edit, manifest},
    wait::eventually,
};
use tokio::process::Command;

use crate::{Test, chart::offline};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
async fn the_published_files_name_each_other_and_install() -> Test {
    let out = tempfile::tempdir()?;
    for platform in ["linux-amd64", "darwin-arm64"] {
        fs::create_dir(out.path().join(platform))?;
        for program in ["kubectl-taskaction", "kubectl_complete-taskaction"] {
            fs::write(
                out.path().join(platform).join(program),
                format!("#!/bin/sh\necho {platform}\n"),
            )?;
        }
    }
    let package = async |tag: &str| {
        let mut command = Command::new(repository("release/package"));
        command.envs([
            ("GITHUB_REPOSITORY", "Acme/tasks"),
            ("GITHUB_REF_TYPE", "tag"),
            ("GITHUB_REF_NAME", tag),
        ]);
        run(
            command
                .env("RELEASE_DIR", out.path())
                .env_remove("GITHUB_SERVER_URL")
                .env_remove("REGISTRY"),
            "",
        )
        .await
    };
    assert!(
        package("v99.0.0")
            .await
            .unwrap_err()
            .to_string()
            .contains("the version in Cargo.toml")
    );
    package(&format!("v{VERSION}")).await?;
    let assets = out.path().join("assets");
    let shell =
        async |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(&assets), "").await;

    let krew = taskaction_documents::read_file(&assets.join("taskaction.yaml"))?[0].value();
    let platforms = krew["spec"]["platforms"].as_array().unwrap();
    assert_eq!(platforms.len(), 2);
    for platform in platforms {
        let text = |pointer| {
            platform
                .pointer(pointer)
                .and_then(|value| value.as_str())
                .unwrap()
        };
        let archive = text("/uri")
            .strip_prefix(&format!(
                "https://github.com/Acme/tasks/releases/download/v{VERSION}/"
            ))
            .unwrap();
        let unpack = format!(
            "echo '{} {archive}' | sha256sum -c --quiet; tar -xf {archive}; ./{}",
            text("/sha256"),
            text("/bin")
        );
        assert_eq!(
            shell(&unpack).await?.trim(),
            format!(
                "{}-{}",
                text("/selector/matchLabels/os"),
                text("/selector/matchLabels/arch")
            )
        );
    }

    let alerts = "--set=monitoring.prometheusRule.enabled=true";
    let published = offline(&format!(
        "template {}/taskaction-operator-{VERSION}.tgz {alerts}",
        assets.display()
    ))
    .await?;
    assert!(published.contains(&format!(
        "runbook_url: https://github.com/Acme/tasks/blob/v{VERSION}/docs/runbook.md#taskactionnoleader"
    )));
    assert!(
        !offline(&format!("template CHART {alerts}"))
            .await?
            .contains("runbook_url")
    );

    installs_and_is_deleted_without_its_actions(&assets).await
}

async fn installs_and_is_deleted_without_its_actions(assets: &std::path::Path) -> Test {
    let cluster = Cluster::private(false).await?;
    cluster.add_namespace("taskaction").await?;
    cluster
        .kubectl(&format!(
            "apply -f {0}/crd.yaml -f {0}/install.yaml",
            assets.display()
        ))
        .await?;
    let image = cluster
        .kubectl("get -n taskaction deployment taskaction-operator -o jsonpath={..image}")
        .await?;
    assert_eq!(image, format!("ghcr.io/acme/taskaction-operator:{VERSION}"));
    cluster
        .kubectl("wait --for=condition=Established crd/taskactions.flyte.org")
        .await?;
    let action =
        manifest("kept", &serde_json::json!({"sleep": "1h"})).with("metadata.namespace", "taskaction");
    eventually(async || cluster.apply(&action).await).await?;
    cluster
        .kubectl(&format!("delete -f {}/install.yaml", assets.display()))
        .await?;
    cluster
        .kubectl("get -n taskaction taskaction kept")
        .await
        .map(drop)
}
