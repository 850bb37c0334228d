//! Tasks that Flyte's own SDK serializes and runs, unmodified, against a real S3 server.

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{process::run, spec::Edit, wait::eventually};

use super::{python::pod_with_python, s3::S3};
use crate::{
    Test, counters,
    flyte::rig::{Rig, python},
};

pub const TOKEN: &str = "7654300";
const ENTRY: &str = "u__org__flyte__domain__d__project____key__token";
const MD5_OF_ENTRY: &str = "de8d30ea371e6e94e8d3a1370ade1824";

pub async fn create_token(rig: &Rig) -> Test {
    rig.allow("get", "secrets").await?;
    rig.kubectl(&format!(
        "create secret generic {MD5_OF_ENTRY} --from-literal={ENTRY}={TOKEN}"
    ))
    .await
    .map(drop)
}

/// An S3 server, which the rig's operator and Pods are set up to use.
pub struct Store {
    variables: [(&'static str, String); 3],
    _server: S3,
}

impl Store {
    pub async fn start(rig: &mut Rig) -> Result<Self> {
        let server = S3::start(rig, "flyte").await?;
        let endpoint = &server.endpoint;
        let variables = [
            ("FLYTE_AWS_ENDPOINT", endpoint.clone()),
            ("FLYTE_AWS_ACCESS_KEY_ID", "key".to_owned()),
            ("FLYTE_AWS_SECRET_ACCESS_KEY", "secret".to_owned()),
        ];
        let stow = json!({"endpoint": endpoint, "auth_type": "accesskey", "access_key_id": "key", "secret_key": "secret", "region": "us-east-1"});
        "s3://flyte".clone_into(&mut rig.bucket);
        rig.config["storage"] =
            json!({"type": "stow", "container": "flyte", "stow": {"kind": "s3", "config": stow}});
        rig.config["plugins"]["k8s"]["default-env-vars"] = variables
            .iter()
            .map(|(name, value)| json!({*name: value}))
            .collect();
        rig.options = rig
            .options
            .take()
            .with("secrets", "native")
            .with("storagePrefixes", Value::Null);
        rig.pod_template(pod_with_python().await?).await?;
        Ok(Self {
            variables,
            _server: server,
        })
    }

    pub async fn client(&self, arguments: &[&str]) -> Result<String> {
        run(
            python("client.py")?.envs(self.variables.clone()).args(arguments),
            "",
        )
        .await
    }

    /// Waits for the run's success, and returns its output as the SDK reads it.
    pub async fn result(&self, rig: &Rig, run: &str) -> Result<String> {
        rig.reaches(run, "Completed").await?;
        let event = rig.event_of(run, 1, "SUCCEEDED").await?;
        self.client(&[
            "result",
            event["outputs"]["outputUri"].as_str().unwrap_or_default(),
        ])
        .await
    }
}

#[tokio::test]
async fn five_tasks_of_the_sdk() -> Test {
    let mut rig = Rig::new().await?;
    let store = Store::start(&mut rig).await?;
    create_token(&rig).await?;
    let operator = rig.start("").await?;

    let submit = [
        "submit",
        "s3://flyte/in/inputs.pb",
        "double",
        "raises",
        "reads_secret",
        "lacks_secret",
        "overruns",
    ];
    let templates: Value = serde_json::from_str(&eventually(async || store.client(&submit).await).await?)?;
    for task in &submit[2..] {
        let run = task.replace('_', "-");
        rig.create(&run, &rig.spec(&run, &templates[task])).await?;
    }
    let result = async |run| store.result(&rig, run).await;

    let lacking = rig
        .fails(
            "lacks-secret",
            "SecretNotFound",
            "\"test1\" does not exist; looked in namespace",
        )
        .await?;
    assert_eq!(
        (counters(&lacking), lacking.attempt_history.len()),
        ([1, 0, 0], 0)
    );
    assert_eq!(result("double").await?, "42\n");
    assert_eq!(result("reads-secret").await?, "7654321\n");
    assert!(!(rig.kubectl("get pods,taskactions,events -o json").await? + &operator.log()).contains(TOKEN));
    let raised = rig
        .fails("raises", "ValueError", "attempt 1 cannot use 21")
        .await?;
    assert_eq!(
        (counters(&raised), raised.attempt_history[0].exit_code),
        ([2, 0, 0], Some(0))
    );
    assert_eq!(rig.fails("overruns", "Timeout", "3s").await?.reason(), "TimedOut");
    rig.event_of("overruns", 1, "TIMED_OUT").await?;

    rig.create("again", &rig.spec("again", &templates["double"]))
        .await?;
    assert_eq!(result("again").await?, "42\n");
    assert_eq!(rig.check().await?.pods, 5);
    Ok(())
}
