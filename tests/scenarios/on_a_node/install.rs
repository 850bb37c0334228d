//! The Dockerfile's image, installed by the chart, under the chart's permissions.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use taskaction_flyte::messages::workflow::ConditionAction;
use taskaction_testbed::{
    process::http_get,
    repository,
    scenario::Scenario,
    spec::{Edit, manifest, shell},
    wait::eventually,
};

use super::images;
use crate::{Test, chart::helm, cli::taskaction, flyte::rig::encoded, monitoring::Prometheus};

/// A release that serves the scenario's namespace.
struct Release {
    scenario: Scenario,
    /// Its own namespace.
    home: String,
}

impl Release {
    async fn new() -> Result<Self> {
        let scenario = Scenario::new().await?;
        let home = format!("{}-operator", scenario.namespace);
        scenario.cluster.add_namespace(&home).await?;
        let label = "pod-security.kubernetes.io/enforce=restricted";
        scenario
            .cluster
            .kubectl(&format!("label namespace {home} {label}"))
            .await?;
        images::load_operator().await?;
        Ok(Self { scenario, home })
    }

    async fn install(&self, values: &Value) -> Test {
        let Self { scenario, home } = self;
        let values = scenario.write(
            "values",
            &values.clone().with("namespaces", [&scenario.namespace]),
        )?;
        let arguments = format!("upgrade --install op CHART -n {home} --wait --timeout=3m -f {values}");
        helm(scenario.cluster.tool("helm"), &arguments).await.map(drop)
    }

    async fn uninstall(&self) -> Test {
        // Helm's own --wait can give up at once on a Deployment that is still terminating.
        helm(
            self.scenario.cluster.tool("helm"),
            &format!("uninstall op -n {}", self.home),
        )
        .await?;
        let pods = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=app.kubernetes.io/instance",
            self.home
        );
        self.scenario
            .object(&pods, |pods| pods["items"][0].is_null())
            .await
            .map(drop)
    }

    async fn pod_address(&self) -> Result<String> {
        let path = format!("/api/v1/namespaces/{}/pods", self.home);
        let pods = self
            .scenario
            .object(&path, |pods| pods["items"][1].is_null())
            .await?;
        Ok(pods["items"][0]["status"]["podIP"]
            .as_str()
            .context("is missing")?
            .to_owned())
    }

    async fn secret(&self, selector: &Value) -> Result<String> {
        let [name, key] = ["name", "key"].map(|field| selector[field].as_str().unwrap_or_default());
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", self.home);
        let secret = self
            .scenario
            .object(&path, |secret| secret["data"][key].is_string())
            .await?;
        let mut data = serde_json::from_value::<Secret>(secret)?
            .data
            .context("is missing")?;
        Ok(String::from_utf8(data.remove(key).context("is missing")?.0)?)
    }

    /// What the Prometheus Operator would make of the chart's ServiceMonitor.
    async fn scrape_job(&self) -> Result<Value> {
        let cluster = &self.scenario.cluster;
        let name = "op-taskaction-operator";
        let monitor = format!(
            "/apis/monitoring.coreos.com/v1/namespaces/{}/servicemonitors/{name}",
            self.home
        );
        let endpoint = cluster.get(&monitor).await?["spec"]["endpoints"][0].take();
        let service = cluster
            .get(&format!("/api/v1/namespaces/{}/services/{name}", self.home))
            .await?;
        let mut ports = service["spec"]["ports"].as_array().context("is missing")?.iter();
        let port = &ports
            .find(|port| port["name"] == endpoint["port"])
            .context("is missing")?["port"];
        let tls = &endpoint["tlsConfig"];
        let tls = match tls.get("ca") {
            Some(ca) => {
                json!({"ca_file": self.scenario.write("ca", &self.secret(&ca["secret"]).await?)?, "server_name": tls["serverName"]})
            }
            None => json!({"insecure_skip_verify": tls["insecureSkipVerify"]}),
        };
        Ok(json!({
            "scheme": endpoint["scheme"],
            "tls_config": tls,
            "authorization": {"credentials": self.secret(&endpoint["authorization"]["credentials"]).await?},
            "static_configs": [{"targets": [format!("{}:{port}", self.pod_address().await?)]}],
        }))
    }
}

#[tokio::test]
async fn an_uninstall_frees_the_namespace_and_a_later_install_takes_up_the_work() -> Test {
    let release = Release::new().await?;
    let scenario = &release.scenario;
    release.install(&json!({})).await?;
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
    scenario
        .create("job", &taskaction_testbed::spec::as_job(shell("sleep 600")))
        .await?;
    for name in ["runs", "job"] {
        scenario.reaches(name, "Executing").await?;
    }
    assert!(
        taskaction(scenario, 2, "release", "")
            .await?
            .err
            .contains("still installed")
    );
    let finalizers = async || {
        scenario
            .kubectl("get pod/runs-0 job/job-0 -o jsonpath={..finalizers[*]}")
            .await
    };
    release.uninstall().await?;
    assert_eq!(finalizers().await?, "");

    release.install(&json!({})).await?;
    eventually(async || {
        anyhow::ensure!(finalizers().await? == ["taskaction.flyte.org/result"; 2].join(" "));
        Ok(())
    })
    .await?;
    assert_eq!(scenario.status("runs").await?.attempt_history.len(), 1);
    scenario.check().await?;

    release.uninstall().await?;
    let namespace = format!("/api/v1/namespaces/{}", scenario.namespace);
    scenario.delete(&namespace).await?;
    scenario.gone(&namespace).await
}

#[tokio::test]
async fn the_signal_role_can_answer_a_condition_and_do_nothing_else() -> Test {
    let release = Release::new().await?;
    let scenario = &release.scenario;
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flyte", "namespace": release.home}});
    scenario
        .cluster
        .apply(&config.with("data", json!({"flyte.yaml": "{}"})))
        .await?;
    let flyte = json!({"enabled": true, "configMap": "flyte", "namespaces": [scenario.namespace]});
    release.install(&json!({"replicas": 1, "flyte": flyte})).await?;
    let role = format!("op-taskaction-operator:{}:signal", release.home);
    scenario
        .kubectl(&format!(
            "create rolebinding signal --clusterrole={role} --user=ann"
        ))
        .await?;
    // kubectl reads before it patches.
    scenario
        .kubectl("create role status --verb=get --resource=taskactions/status")
        .await?;
    scenario
        .kubectl("create rolebinding status --role=status --user=ann")
        .await?;
    let condition = encoded::<ConditionAction>(json!({"type": {"simple": "INTEGER"}}))?;
    scenario
        .create(
            "gate",
            &json!({"actionType": "condition", "conditionSpec": condition}),
        )
        .await?;
    scenario
        .kubectl_with(
            "create -f -",
            &manifest("task", &json!({"sleep": "1h"})).to_string(),
        )
        .await?;
    scenario.reaches("gate", "Paused").await?;
    scenario.reaches("task", "Executing").await?;

    for (name, status, words) in [
        ("task", json!({"result": "forged"}), "only a condition"),
        ("task", json!({"signalValue": "AA=="}), "only a condition"),
        (
            "gate",
            json!({"signalValue": "AA==", "result": "forged"}),
            "may set only",
        ),
        ("gate", json!({"conditions": null}), "may set only"),
        (
            "gate",
            json!({"signalValue": "AA==", "signalledBy": "bob"}),
            "your own name",
        ),
    ] {
        let patch = json!({"status": status});
        let command =
            format!("patch taskaction {name} --subresource=status --type=merge --as=ann -p {patch}");
        let refusal = scenario.kubectl(&command).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    taskaction(scenario, 0, "signal gate 5 --as ann", "").await?;
    assert_eq!(
        scenario
            .reaches("gate", "Signaled")
            .await?
            .signalled_by
            .as_deref(),
        Some("ann")
    );
    release.uninstall().await
}

#[tokio::test]
async fn only_prometheus_and_other_readers_get_the_metrics() -> Test {
    let release = Release::new().await?;
    let Release { scenario, home } = &release;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    scenario.cluster.apply(&crd).await?;
    eventually(async || scenario.kubectl("get servicemonitors").await).await?;
    let values = json!({"replicas": 1, "monitoring": {"serviceMonitor": {"enabled": true}}});
    release.install(&values).await?;
    drop(Prometheus::start(scenario, release.scrape_job().await?).await?);

    let address = release.pod_address().await?;
    assert_eq!(http_get(&format!("{address}:8080"), "/metrics").await?.0, 404);
    assert_eq!(
        http_get(&format!("{address}:8080"), "/readyz").await?,
        (200, "200 OK\n".to_owned())
    );
    let any_pods_token = scenario.kubectl("create token default").await?;
    for (token, words) in [(any_pods_token.trim(), "Forbidden"), ("made-up", "logged in")] {
        let server =
            format!("--server=https://{address}:8443 --insecure-skip-tls-verify --kubeconfig=/dev/null");
        let refusal = scenario
            .cluster
            .kubectl(&format!("get --raw=/metrics {server} --token={token}"))
            .await;
        assert!(
            refusal
                .as_ref()
                .is_err_and(|error| error.to_string().contains(words)),
            "{refusal:?}"
        );
    }

    let own = rcgen::generate_simple_self_signed([format!("op-taskaction-operator.{home}.svc")])?;
    let files = json!({"tls.crt": own.cert.pem(), "ca.crt": own.cert.pem(), "tls.key": own.signing_key.serialize_pem()});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls", "namespace": home}});
    scenario.cluster.apply(&secret.with("stringData", files)).await?;
    release.install(&values.with("metrics.tlsSecret", "tls")).await?;
    let second = Scenario::new().await?;
    drop(Prometheus::start(&second, release.scrape_job().await?).await?);
    release.uninstall().await
}
