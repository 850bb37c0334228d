//! A connector of our own, `tests/flyte/ledger.py`, under the SDK's real server. That listens on every
//! interface, so it runs only where the cluster has a network of its own.

use std::{fs, net::TcpListener, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::{Operator, Signal, run},
    proxy::Fault,
    repository,
    wait::{eventually, until},
};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use super::sdk::{TOKEN, create_token};
use crate::{
    QUICK, Test, counters,
    flyte::rig::{Rig, python, sdk},
    plugins::conformance::Candidate,
};

pub struct Ledger {
    pub rig: Rig,
    port: u16,
    template: String,
}

impl Ledger {
    pub async fn new() -> Result<Self> {
        let mut rig = Rig::new().await?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        rig.config["plugins"]["connector-service"] = json!({
            "connectors": {"ours": {"endpoint": format!("dns:///127.0.0.1:{port}"), "insecure": true}},
            "pollInterval": "200ms",
            "webApi": {"caching": {"resyncInterval": "200ms"}},
        });
        create_token(&rig).await?;
        fs::create_dir_all(rig.file("jobs"))?;
        fs::create_dir_all(rig.file("bucket/in"))?;
        let inputs = rig.file("bucket/in/inputs.pb");
        let templates = run(
            python("client.py")?.arg("submit").arg(inputs).arg("ledger.query"),
            "",
        )
        .await?;
        let template = serde_json::from_str::<Value>(&templates)?["ledger.query"]
            .as_str()
            .context("no template")?
            .to_owned();
        Ok(Self { rig, port, template })
    }

    pub async fn serve(&self) -> Result<Child> {
        let mut server = Command::new(sdk()?.join("bin/c0"));
        server.args([
            "--modules=ledger",
            "--prometheus_port=0",
            &format!("--port={}", self.port),
        ]);
        server
            .env("LEDGER", self.rig.file("jobs"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .current_dir(repository("tests/flyte"));
        let server = server
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        eventually(async || Ok(TcpStream::connect(("127.0.0.1", self.port)).await?)).await?;
        Ok(server)
    }

    pub async fn operator(&self) -> Result<Operator> {
        self.rig.start(&format!("{QUICK} --max-system-failures=99")).await
    }

    pub fn spec(&self, run: &str) -> Value {
        let mut spec = self.rig.spec(run, &self.template);
        spec["taskType"] = "ledger".into();
        spec
    }

    async fn submit(&self, run: &str) -> Test {
        self.rig.create(run, &self.spec(run)).await.map(drop)
    }

    fn jobs(&self, run: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.rig.file("jobs"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        files
            .filter(|path| path.file_stem().is_some_and(|stem| stem == run))
            .collect()
    }

    pub fn phases(&self, run: &str) -> Vec<String> {
        self.jobs(run).iter().flat_map(fs::read_to_string).collect()
    }

    /// Ends the run's job that is running.
    pub async fn end(&self, run: &str, phase: &str) -> Test {
        let is_running = |job: &PathBuf| fs::read_to_string(job).is_ok_and(|phase| phase == "RUNNING");
        let job =
            eventually(async || self.jobs(run).into_iter().find(is_running).context("none runs")).await?;
        Ok(fs::rename(self.rig.write("phase", &phase)?, job)?)
    }
}

#[tokio::test]
async fn a_job_is_created_polled_retried_refused_and_cancelled() -> Test {
    let ledger = Ledger::new().await?;
    let _server = ledger.serve().await?;
    let rig = &ledger.rig;
    let operator = ledger.operator().await?;
    for run in ["works", "fails", "refused", "aborted", "deleted"] {
        ledger.submit(run).await?;
    }
    rig.fails(
        "refused",
        "ConnectorRefused",
        "the token [secret] may not read this table",
    )
    .await?;
    ledger.end("fails", "FAILED").await?;
    assert_eq!(
        counters(
            &rig.fails("fails", "TaskFailedWithError", "says the ledger")
                .await?
        ),
        [1, 0, 0]
    );

    ledger.end("works", "RETRYABLE_FAILED").await?;
    ledger.end("works", "SUCCEEDED").await?;
    assert_eq!(counters(&rig.reaches("works", "Completed").await?), [2, 0, 0]);
    let event = rig.event_of("works", 2, "SUCCEEDED").await?;
    assert_eq!(event["logInfo"][0]["uri"], "https://ledger.invalid");
    let outputs = rig.file(
        event["outputs"]["outputUri"]
            .as_str()
            .unwrap()
            .trim_start_matches("file://"),
    );
    assert_eq!(
        run(python("client.py")?.arg("result").arg(outputs), "").await?,
        "7654321\n"
    );

    for run in ["aborted", "deleted"] {
        rig.reaches(run, "Executing").await?;
    }
    rig.edit("aborted", json!({"abort": true})).await?;
    rig.delete(&rig.action_path("deleted")).await?;
    until("both are cancelled", || {
        [ledger.phases("aborted"), ledger.phases("deleted")] == [["ABORTED"]; 2]
    })
    .await?;
    rig.gone(&rig.action_path("deleted")).await?;
    rig.object(&rig.action_path("works"), |action| {
        action["metadata"]["finalizers"].is_null()
    })
    .await?;
    assert!(!(rig.kubectl("get taskactions,events -o json").await? + &operator.log()).contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn an_outage_before_the_create_or_during_the_job_spends_no_retry() -> Test {
    let ledger = Ledger::new().await?;
    let _operator = ledger.operator().await?;
    let rig = &ledger.rig;
    ledger.submit("task").await?;
    rig.waits_for("task", "SystemFailure").await?;
    let mut server = ledger.serve().await?;
    rig.reaches("task", "Executing").await?;
    server.kill().await?;
    rig.until("task", |status| status.true_condition("Degraded").is_some())
        .await?;
    ledger.end("task", "SUCCEEDED").await?;
    let _server = ledger.serve().await?;
    assert_eq!(
        (
            counters(&rig.reaches("task", "Completed").await?),
            ledger.jobs("task").len()
        ),
        ([1, 0, 0], 1)
    );
    Ok(())
}

#[tokio::test]
async fn a_kill_around_the_create_starts_no_second_job_and_forgets_none() -> Test {
    let ledger = Ledger::new().await?;
    let _server = ledger.serve().await?;
    let rig = &ledger.rig;

    let mut operator = ledger.operator().await?;
    let hold = rig.write("jobs/hold", &"")?;
    ledger.submit("during").await?;
    until("the job exists", || ledger.jobs("during").len() == 1).await?;
    operator.stop(Signal::KILL).await?;
    fs::remove_file(hold)?;

    // The first write of status announces the create, and the second stores its handle.
    for (run, writes) in [("before", 0), ("after", 1)] {
        let mut operator = ledger.operator().await?;
        rig.fails("during", "WorkloadUnconfirmed", "may have been created")
            .await?;
        if run == "after" {
            rig.fails("before", "WorkloadUnconfirmed", "may have been created")
                .await?;
        }
        rig.proxy.spoil(
            "PUT taskactions/status",
            std::iter::repeat_n(Fault::None, writes).chain([Fault::Kill(operator.pid)]),
        );
        ledger.submit(run).await?;
        operator.wait().await?;
    }
    let _operator = ledger.operator().await?;
    ledger.end("after", "SUCCEEDED").await?;
    rig.reaches("after", "Completed").await?;
    ensure!(["before", "during", "after"].map(|run| ledger.jobs(run).len()) == [0, 1, 1]);
    Ok(())
}

#[tokio::test]
async fn the_plugin_for_connectors_conforms() -> Test {
    Box::pin(Candidate::Connector.conforms()).await
}

#[tokio::test]
async fn inputs_above_the_limit_of_grpc_fail_at_once() -> Test {
    let ledger = Ledger::new().await?;
    let _server = ledger.serve().await?;
    let _operator = ledger.operator().await?;
    // Field 15, of 5 MiB.
    let inputs = [&[0x7a, 0x80, 0x80, 0xc0, 0x02][..], &vec![0; 5 << 20]].concat();
    fs::write(ledger.rig.file("bucket/in/inputs.pb"), inputs)?;
    ledger.submit("large").await?;
    ledger
        .rig
        .fails("large", "ConnectorRefused", "limit on a gRPC message")
        .await
        .map(drop)
}
