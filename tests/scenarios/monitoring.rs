//! A real Prometheus, the dashboard's queries and the alerts.

use std::{fmt::Write, fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::{Signal, http_get, run},
    proxy::Fault,
    receiver::Receiver,
    repository,
    scenario::Scenario,
    spec::{Edit, scripted},
    wait::eventually,
};
use tokio::process::{Child, Command};

use crate::{QUICK, Test, chart::offline};

#[tokio::test]
async fn each_alert_fires_and_keeps_quiet_and_has_its_runbook_entry() -> Test {
    run(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(repository("tests/alerts.yaml")),
        "",
    )
    .await?;
    let switches = ["serviceMonitor", "prometheusRule", "dashboard"]
        .map(|part| format!("monitoring.{part}.enabled=true"))
        .join(",");
    let rendered = offline(&format!("template CHART -s templates/monitoring.yaml --set={switches},monitoring.prometheusRule.runbookUrl=https://wiki/ta")).await?;
    let objects: Vec<_> = taskaction_documents::read("chart", rendered.as_bytes())?
        .iter()
        .map(taskaction_documents::Document::value)
        .collect();
    let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let rules = of_kind("PrometheusRule")["spec"]["groups"][0]["rules"]
        .as_array()
        .unwrap();
    let runbook = fs::read_to_string(repository("docs/runbook.md"))?;
    assert_eq!(rules.len(), 9);
    for rule in rules {
        let name = rule["alert"].as_str().unwrap();
        assert!(runbook.contains(&format!("## {name}\n")), "{name}");
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://wiki/ta#{}", name.to_lowercase())
        );
    }
    assert_eq!(
        of_kind("ServiceMonitor")["spec"]["endpoints"][0]["port"],
        "metrics"
    );
    let dashboard: Value = serde_json::from_str(
        of_kind("ConfigMap")["data"]["taskaction-operator.json"]
            .as_str()
            .unwrap(),
    )?;
    assert_eq!(dashboard["title"], "TaskActions");
    Ok(())
}

/// A real Prometheus that scrapes each second.
pub struct Prometheus {
    address: String,
    _process: Child,
}

impl Prometheus {
    /// `job` is an entry of its `scrape_configs`.
    pub async fn start(scenario: &Scenario, job: Value) -> Result<Self> {
        Self::with_config(scenario, job, json!({})).await
    }

    async fn with_config(scenario: &Scenario, job: Value, config: Value) -> Result<Self> {
        let scraping = config
            .with(
                "global",
                json!({"scrape_interval": "1s", "evaluation_interval": "1s"}),
            )
            .with("scrape_configs", [job.with("job_name", "operator")]);
        let address = free_address()?;
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file",
            &scenario.write("prometheus.yaml", &scraping)?,
            "--web.listen-address",
            &address,
        ]);
        command.arg("--storage.tsdb.path").arg(scenario.file("data"));
        let prometheus = Self {
            address,
            _process: command.stderr(Stdio::null()).kill_on_drop(true).spawn()?,
        };
        prometheus
            .gives("sum(taskaction_leader)", |value| value == "1")
            .await?;
        Ok(prometheus)
    }

    /// Waits until the first value of a query, which may have the dashboard's variables, is as wanted.
    pub async fn gives(&self, query: &str, is_wanted: impl Fn(&str) -> bool) -> Test {
        let any = ["$job", "$instance", "$namespace"].map(|variable| (variable, ".+"));
        let windows = ["$__rate_interval", "$__interval", "$__range"].map(|variable| (variable, "5m"));
        let query = any
            .iter()
            .chain(&windows)
            .fold(query.to_owned(), |query, (variable, value)| {
                query.replace(variable, value)
            });
        let mut path = "/api/v1/query?query=".to_owned();
        query.bytes().try_for_each(|byte| write!(path, "%{byte:02X}"))?;
        eventually(async || {
            let answer: Value = serde_json::from_str(&http_get(&self.address, &path).await?.1)?;
            ensure!(
                answer["data"]["result"][0]["value"][1]
                    .as_str()
                    .is_some_and(&is_wanted),
                "{query}: {answer}"
            );
            Ok(())
        })
        .await
    }
}

fn free_address() -> Result<String> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .to_string())
}

#[tokio::test]
async fn one_failure_reaches_a_receiver_through_prometheus_and_alertmanager() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    let (receiver, address) = (Receiver::start().await?, free_address()?);
    let routes = json!({
        "route": {"receiver": "team", "group_by": ["alertname"], "group_wait": "0s"},
        "receivers": [{"name": "team", "webhook_configs": [{"url": receiver.url()}]}],
    });
    let mut alertmanager = Command::new("alertmanager");
    alertmanager.args([
        "--cluster.listen-address=",
        "--web.listen-address",
        &address,
        "--config.file",
        &scenario.write("routes.yaml", &routes)?,
    ]);
    let _alertmanager = alertmanager
        .arg("--storage.path")
        .arg(scenario.file("alerts"))
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let alerting = json!({
        "rule_files": [repository("charts/taskaction-operator/files/alerts.yaml")],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]},
    });
    let _prometheus = Prometheus::with_config(
        &scenario,
        json!({"static_configs": [{"targets": [operator.address]}]}),
        alerting,
    )
    .await?;
    scenario.create("nightly", &scripted("exit 1")).await?;
    let notice: Value = serde_json::from_slice(receiver.request_with("TaskActionFailed").await?.body())?;
    let alert = &notice["alerts"][0];
    assert_eq!(
        [&alert["labels"]["name"], &alert["labels"]["code"]],
        ["nightly", "NonZeroExit"]
    );
    assert_eq!(
        alert["annotations"]["description"],
        format!("kubectl taskaction why nightly -n {}", scenario.namespace)
    );
    Ok(())
}

fn panels() -> Result<Vec<Value>> {
    let mut dashboard: Value = serde_json::from_str(&fs::read_to_string(repository(
        "charts/taskaction-operator/files/dashboard.json",
    ))?)?;
    let panels: Vec<Value> = serde_json::from_value(dashboard["panels"].take())?;
    Ok(panels
        .into_iter()
        .filter(|panel| panel["type"] != "row")
        .collect())
}

/// The query of the panel with this title.
fn query_of(title: &str) -> Result<String> {
    let panel = panels()?
        .into_iter()
        .find(|panel| panel["title"] == title)
        .context(title.to_owned())?;
    Ok(panel["targets"][0]["expr"]
        .as_str()
        .unwrap_or_default()
        .to_owned())
}

#[test]
fn each_panel_is_described_and_a_single_figure_is_of_this_instant() -> Test {
    for panel in panels()? {
        assert!(
            panel["description"]
                .as_str()
                .is_some_and(|text| text.ends_with('.')),
            "{}",
            panel["title"]
        );
        assert_eq!(
            panel["targets"][0]["instant"],
            panel["type"] != "timeseries",
            "{}",
            panel["title"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn one_failure_of_each_kind_is_an_increase_of_one_and_the_panels_show_it() -> Test {
    let scenario = Scenario::new().await?;
    let config = json!({"targets": [{"name": "east", "kubeconfig": scenario.file("absent"), "allowedNamespaces": ["*"]}]});
    let mut operator = scenario
        .operator(&format!(
            "{QUICK} --config={}",
            scenario.write("config", &config)?
        ))
        .await?;
    let prometheus = Prometheus::start(
        &scenario,
        json!({"static_configs": [{"targets": [operator.address]}]}),
    )
    .await?;

    scenario
        .create("moves", &scripted("run").with("targets", ["east", "local"]))
        .await?;
    scenario.reaches("moves", "Executing").await?;
    scenario.proxy.spoil("POST pods", [Fault::Refuse(500)]);
    scenario
        .create(
            "waits",
            &scripted("exit 1").with("retries", 1).with("retryBackoff", "1h"),
        )
        .await?;
    scenario
        .create(
            "succeeds",
            &scripted("run 2000 exit 0").with("template.spec.containers.0.resources.requests.cpu", "1"),
        )
        .await?;
    let failures = [
        ("AdmissionDenied", scripted("run").with("template.spec.typo", 1)),
        ("InvalidSpec", scripted("run").with("primaryContainer", "absent")),
        ("NonZeroExit", scripted("exit 1")),
        ("Timeout", scripted("run").with("timeout", "1s")),
        ("QueueTimeout", scripted("pending").with("queueTimeout", "1s")),
        ("DeadlineExceeded", scripted("run").with("deadline", "2s")),
        ("Aborted", scripted("run").with("abort", true)),
    ];
    let mut counters = ["failovers_total", "retries_total", "admission_denials_total"]
        .map(str::to_owned)
        .to_vec();
    counters.push(r#"system_failures_total{cause="ServerError"}"#.to_owned());
    for (code, spec) in &failures {
        scenario.create(&code.to_lowercase(), spec).await?;
        counters.push(format!(r#"finished_total{{code="{code}"}}"#));
        counters.push(format!(
            r#"namespace_finished_total{{reason="{code}",action_namespace="{}"}}"#,
            scenario.namespace
        ));
    }
    for counter in counters {
        prometheus
            .gives(
                &format!("round(sum(increase(taskaction_{counter}[5m])))"),
                |value| value == "1",
            )
            .await?;
    }

    scenario
        .create("array", &scripted("exit 0").with("array.count", 1))
        .await?;
    for target in panels()?
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        prometheus
            .gives(target["expr"].as_str().unwrap(), |value| value != "NaN")
            .await?;
    }
    for (title, wanted) in [
        ("Executing", "1"),
        ("Queued or Initializing", "1"),
        ("Completed", "2"),
        ("Failed", "6"),
        ("Leaders", "1"),
    ] {
        prometheus
            .gives(&query_of(title)?, |value| value == wanted)
            .await?;
    }
    check_the_metrics(&operator.answers("/metrics", 200, "").await?, &scenario.namespace).await?;
    scenario.check().await?;

    operator.stop(Signal::KILL).await?;
    prometheus
        .gives(&query_of("Leaders")?, |value| value == "0")
        .await
}

async fn check_the_metrics(metrics: &str, namespace: &str) -> Test {
    run(Command::new("promtool").args(["check", "metrics"]), metrics).await?;
    let manual = fs::read_to_string(repository("docs/monitoring.md"))?;
    for name in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{name}`")),
            "{name} is not in the manual"
        );
    }
    assert!(
        metrics
            .lines()
            .all(|line| line.contains("action_namespace=") || !line.contains(namespace))
    );
    Ok(())
}
