//! A real Prometheus, the dashboard's queries and the alerts.

use std::{fmt::Write, fs, process::Stdio};

use anyhow::ensure;
use serde_json::{Value, json};
use taskaction_testbed::{
    process::{http_get, run},
    proxy::Fault,
    repository,
    scenario::Scenario,
    spec::{Edit, scripted},
    wait::eventually,
};
use tokio::process::Command;

use crate::{QUICK, Test, chart::offline};

#[tokio::test]
async fn each_alert_fires_and_keeps_quiet_and_has_its_runbook_entry() -> Test {
    run(Command::new("promtool").args(["test", "rules"]).arg(repository("tests/alerts.yaml")), "").await?;
    let switches = ["serviceMonitor", "prometheusRule", "dashboard"]
        .map(|part| format!("monitoring.{part}.enabled=true"))
        .join(",");
    let rendered = offline(&format!("template CHART -s templates/monitoring.yaml --set={switches},monitoring.prometheusRule.runbookUrl=https://wiki/ta")).await?;
    let objects: Vec<_> = taskaction_documents::read("chart", rendered.as_bytes())?
        .iter()
        .map(taskaction_documents::Document::value)
        .collect();
    let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let (rules, runbook) = (
        of_kind("PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap(),
        fs::read_to_string(repository("docs/runbook.md"))?,
    );
    assert_eq!(rules.len(), 5);
    for rule in rules {
        let name = rule["alert"].as_str().unwrap();
        assert!(runbook.contains(&format!("## {name}\n")), "{name}");
        assert_eq!(rule["annotations"]["runbook_url"], format!("https://wiki/ta#{}", name.to_lowercase()));
    }
    assert_eq!(of_kind("ServiceMonitor")["spec"]["endpoints"][0]["port"], "http");
    let dashboard: Value =
        serde_json::from_str(of_kind("ConfigMap")["data"]["taskaction-operator.json"].as_str().unwrap())?;
    assert_eq!(dashboard["title"], "TaskActions");
    Ok(())
}

#[tokio::test]
async fn every_panel_has_data_during_a_mixed_workload() -> Test {
    let scenario = Scenario::new().await?;
    scenario.allow("patch", "taskactions").await?;
    let config = json!({"targets": [{"name": "east", "kubeconfig": scenario.file("absent"), "allowedNamespaces": ["*"]}]});
    let operator =
        scenario.operator(&format!("{QUICK} --config={}", scenario.write("config", &config)?)).await?;
    let scraping = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "operator", "static_configs": [{"targets": [operator.address]}]}]});
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file",
        &scenario.write("prometheus.yaml", &scraping)?,
        "--web.listen-address",
        &address,
        "--storage.tsdb.path",
    ]);
    let _prometheus =
        prometheus.arg(scenario.file("data")).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let has_data = async |query: &str| {
        let mut path = "/api/v1/query?query=".to_owned();
        query.replace("$__rate_interval", "5m").bytes().try_for_each(|byte| write!(path, "%{byte:02X}"))?;
        eventually(async || {
            let answer: Value = serde_json::from_str(&http_get(&address, &path).await?.1)?;
            ensure!(
                answer["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN"),
                "{query}: {answer}"
            );
            Ok(())
        })
        .await
    };
    has_data("taskaction_leader").await?;

    scenario.proxy.spoil("POST pods", [Fault::Refuse(500)]);
    scenario.create("moves", &scripted("run").with("targets", ["east", "local"])).await?;
    scenario.reaches("moves", "Executing").await?;
    scenario.create("denied", &scripted("run").with("template.spec.typo", 1)).await?;
    scenario.create("waits", &scripted("exit 1").with("retries", 1).with("retryBackoff", "1h")).await?;
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(repository(
        "charts/taskaction-operator/files/dashboard.json",
    ))?)?;
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        has_data(target["expr"].as_str().unwrap()).await?;
    }
    let metrics = operator.answers("/metrics", 200, "").await?;
    run(Command::new("promtool").args(["check", "metrics"]), &metrics).await?;
    let manual = fs::read_to_string(repository("docs/monitoring.md"))?;
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
    assert!(!metrics.contains(&scenario.namespace));
    scenario.check().await.map(drop)
}
