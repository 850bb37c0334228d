//! The chart, as far as it goes without a node.

use anyhow::Result;
use taskaction_testbed::{cluster::Cluster, process::run, repository, wait::eventually};
use tokio::process::Command;

use crate::Test;

/// `CHART` stands for the chart's folder.
pub async fn helm(mut command: Command, arguments: &str) -> Result<String> {
    let chart = repository("charts/taskaction-operator");
    run(
        command.args(
            arguments
                .split(' ')
                .map(|word| word.replace("CHART", &chart.to_string_lossy())),
        ),
        "",
    )
    .await
}

pub async fn offline(arguments: &str) -> Result<String> {
    let mut command = Command::new("helm");
    command.env("KUBECONFIG", "/nonexistent");
    helm(command, arguments).await
}

#[tokio::test]
async fn renders_lints_and_packages_with_no_cluster() -> Test {
    offline("lint --strict CHART").await?;
    let folder = tempfile::tempdir()?;
    offline(&format!(
        "package CHART --destination={}",
        folder.path().display()
    ))
    .await?;
    let package = std::fs::read_dir(&folder)?.next().unwrap()?.path();
    let rendered = offline(&format!("template {}", package.display())).await?;
    assert!(rendered.contains("kind: CustomResourceDefinition") && !rendered.contains("secrets"));
    assert!(
        !offline("template CHART --set=crds.install=false")
            .await?
            .contains("kind: CustomResourceDefinition")
    );
    for (value, complaint) in [
        ("replica=2", "replica"),
        ("archive.url=s3://key:secret@bucket", "archive"),
        ("notify[0].url=https://me:secret@hooks", "notify"),
        ("config.queueTimeout=1w", "queueTimeout"),
        ("leaderElect=false", "leaderElect"),
        (
            "defaultTargets={east}",
            "there is no target named \"east\", only local",
        ),
    ] {
        assert!(
            offline(&format!("template CHART --set={value}"))
                .await
                .unwrap_err()
                .to_string()
                .contains(complaint)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_is_given_as_content_goes_only_into_a_secret() -> Test {
    let folder = tempfile::tempdir()?;
    let values = folder.path().join("values.json");
    for (kubeconfig, is_content) in [
        ("users:\n- user: {token: hunter2}", true),
        (r#"{"token":"hunter2"}"#, true),
        (&"hunter2".repeat(40), true),
        ("/etc/hunter2:/etc/other", false),
    ] {
        let target =
            serde_json::json!({"name": "east", "kubeconfig": kubeconfig, "allowedNamespaces": ["*"]});
        std::fs::write(&values, serde_json::json!({"targets": [target]}).to_string())?;
        let rendered = offline(&format!("template CHART -f {}", values.display())).await?;
        assert_eq!(rendered.contains("hunter2"), !is_content, "{kubeconfig}");
        assert_eq!(rendered.contains("kind: Secret"), is_content, "{kubeconfig}");
    }
    Ok(())
}

#[tokio::test]
async fn each_value_adds_its_objects_and_the_server_accepts_them() -> Test {
    let cluster = Cluster::private(false).await?;
    for (values, words, is_there) in [
        ("replicas=2", "kind: PodDisruptionBudget", true),
        ("replicas=1", "kind: PodDisruptionBudget", false),
        (
            "podDisruptionBudget.enabled=false",
            "kind: PodDisruptionBudget",
            false,
        ),
        // As after `helm upgrade --reuse-values` from a chart that had none of these.
        (
            "podDisruptionBudget=null,networkPolicy=null",
            "kind: PodDisruptionBudget",
            true,
        ),
        ("archive=null,notify=null", "pods/log", false),
        ("archive.url=s3://records", "pods/log", true),
        ("flowControl=null", "nominalConcurrencyShares: 40", true),
        ("flowControl.shares=7", "nominalConcurrencyShares: 7", true),
        ("flowControl.enabled=false", "flowcontrol.apiserver.k8s.io", false),
        ("rbac.create=false", "flowcontrol.apiserver.k8s.io", false),
        ("replicas=2", "kind: NetworkPolicy", false),
        ("metrics=null,uninstall=null", "secureMetricsAddr", true),
        ("metrics.secure=false", "tokenreviews", false),
        ("uninstall.releaseFinalizers=false", "helm.sh/hook", false),
        (
            "networkPolicy.enabled=true,networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus",
            "policyTypes: [Ingress]",
            true,
        ),
        (
            "networkPolicy.enabled=true,networkPolicy.egress[0].ports[0].port=443",
            "policyTypes: [Ingress, Egress]",
            true,
        ),
        ("engines.clustered=true", "resources: [\"jobsets\"]", true),
        ("engines.dask=true", "resources: [\"daskjobs\"]", true),
        ("engines.pytorch=true", "resources: [\"pytorchjobs\"]", true),
        ("engines.ray=true", "resources: [\"rayjobs\"]", true),
        ("engines.spark=true", "resources: [\"sparkapplications\"]", true),
    ] {
        let rendered = offline(&format!("template CHART --namespace=default --set={values}")).await?;
        assert_eq!(rendered.contains(words), is_there, "{values}");
        run(
            cluster
                .tool("kubectl")
                .args(["create", "--dry-run=server", "-f-"]),
            &rendered,
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn launches_share_the_servers_seats_with_neither_results_nor_the_lease() -> Test {
    let cluster = Cluster::shared().await?;
    let mut config = cluster.config.clone();
    config.auth_info.token = Some(cluster.operator_token.clone().into());
    let operator = kube::Client::try_from(config)?;
    let launches = "taskaction-operator.default.launches";
    for (method, path, level) in [
        ("POST", "/api/v1/namespaces/ml/pods", launches),
        ("POST", "/apis/batch/v1/namespaces/ml/jobs", launches),
        ("DELETE", "/api/v1/namespaces/ml/pods/a", "workload-low"),
        (
            "PUT",
            "/apis/flyte.org/v1/namespaces/ml/taskactions/a/status",
            "workload-low",
        ),
        (
            "PUT",
            "/apis/coordination.k8s.io/v1/namespaces/default/leases/a",
            "leader-election",
        ),
    ] {
        let uid = cluster
            .kubectl(&format!(
                "get prioritylevelconfiguration {level} -o jsonpath={{.metadata.uid}}"
            ))
            .await?;
        // The server names the level even when it refuses the request.
        eventually(async || {
            let request = http::Request::builder()
                .method(method)
                .uri(path)
                .body(kube::client::Body::empty())?;
            let response = operator.send(request).await?;
            let given = response.headers().get("X-Kubernetes-PF-PriorityLevel-UID");
            anyhow::ensure!(
                given.is_some_and(|given| *given == uid),
                "{method} {path} is not in {level}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn installs_upgrades_and_keeps_the_crd_and_grants_no_more_than_it_must() -> Test {
    let cluster = Cluster::private(false).await?;
    let helm =
        async |arguments: &str| helm(cluster.tool("helm"), &format!("--namespace=ops {arguments}")).await;
    let short_names = async || {
        cluster
            .kubectl("get crd taskactions.flyte.org -o jsonpath={.spec.names.shortNames}")
            .await
    };
    cluster.add_namespace("ml").await?;

    let older = tempfile::tempdir()?;
    run(
        Command::new("cp")
            .arg("-R")
            .arg(repository("charts/taskaction-operator/."))
            .arg(older.path()),
        "",
    )
    .await?;
    let crd = older.path().join("files/taskactions.yaml");
    std::fs::write(&crd, std::fs::read_to_string(&crd)?.replace("- ta\n", "- old\n"))?;
    helm(&format!(
        "install op {} --create-namespace",
        older.path().display()
    ))
    .await?;
    assert_eq!(short_names().await?, r#"["old"]"#);

    helm(&format!(
        "upgrade op CHART --set=namespaces={{ml}} -f {}",
        repository("examples/values/targets.yaml").display()
    ))
    .await?;
    assert_eq!(short_names().await?, r#"["ta"]"#);

    for role in ["view", "edit", "admin"] {
        cluster
            .kubectl(&format!(
                "-n ml create rolebinding {role} --clusterrole={role} --user={role}"
            ))
            .await?;
    }
    let operator = "system:serviceaccount:ops:op-taskaction-operator";
    let may = async |who: &str, what: &str, allowed: bool| {
        eventually(async || {
            let answer = cluster.kubectl(&format!("auth can-i {what} --as={who}")).await;
            anyhow::ensure!(answer.is_ok() == allowed, "{who} {what}: {answer:?}");
            Ok(())
        })
        .await
    };
    for (who, what, allowed) in [
        (operator, "create jobs -n ml", true),
        (operator, "create pods -n ml", true),
        (operator, "create pods -n default", false),
        (operator, "get secrets -n ml", false),
        (operator, "watch secret/east -n ops", true),
        (operator, "list secrets -n ops", false),
        (operator, "create taskactions -n default", false),
        (operator, "get pods --subresource=log -n ml", false),
        ("view", "list taskactions -n ml", true),
        ("view", "create taskactions -n ml", false),
        ("edit", "create taskactions -n ml", true),
        ("admin", "delete taskactions -n ml", true),
        ("edit", "update taskactions --subresource=status -n ml", false),
    ] {
        may(who, what, allowed).await?;
    }

    let kinds = r#"[{"apiVersion":"v1","kind":"ConfigMap"},{"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","resource":"networkpolicies"}]"#;
    helm(&format!(
        "upgrade op CHART --reuse-values --set-json=allowedKinds={kinds}"
    ))
    .await?;
    for (what, allowed) in [
        ("create configmaps -n ml", true),
        ("create networkpolicies -n ml", true),
        ("create networkpolicies -n default", false),
        ("create jobs -n ml", false),
    ] {
        may(operator, what, allowed).await?;
    }

    // This cluster has no node for the hook to run on.
    helm("uninstall op --no-hooks").await?;
    assert_eq!(short_names().await?, r#"["ta"]"#);

    cluster.kubectl("delete crd taskactions.flyte.org").await?;
    cluster.kubectl(&format!("apply -f {}", crd.display())).await?;
    assert!(helm("install op CHART").await?.contains("was already there"));
    let conflicts = if helm("version --short").await?.starts_with("v3") {
        ""
    } else {
        " --force-conflicts"
    };
    helm(&format!(
        "upgrade op CHART --set=crds.takeOver=true --take-ownership{conflicts}"
    ))
    .await?;
    assert_eq!(short_names().await?, r#"["ta"]"#);
    Ok(())
}
