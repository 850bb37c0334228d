//! A real S3 server. It listens on the node's address, which exists only inside the test cluster's own network.

use std::{fs, process::Stdio};

use anyhow::{Context, Result};
use serde_json::json;
use taskaction_testbed::{
    process::{Signal, run, signal},
    scenario::Scenario,
    wait::eventually,
};
use tokio::{
    process::{Child, Command},
    sync::{Mutex, MutexGuard},
};

pub struct S3 {
    pub endpoint: String,
    server: Child,
    _turn: MutexGuard<'static, ()>,
}

impl S3 {
    /// Its access key is `key`, and its secret key `secret`.
    pub async fn start(scenario: &Scenario, bucket: &str) -> Result<Self> {
        // It has many ports, all fixed.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let turn = ONE_AT_A_TIME.lock().await;
        let address = std::env::var("NODE_IP")?;
        let identity = json!({"name": "flyte", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin", "Read", "Write", "List"]});
        let identities = scenario.write("s3.json", &json!({"identities": [identity]}))?;
        fs::create_dir(scenario.file("s3"))?;
        let mut command = Command::new("weed");
        command.args([
            "server",
            "-s3",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=8",
            "-ip",
            &address,
            "-s3.config",
            &identities,
        ]);
        let server = command
            .arg("-dir")
            .arg(scenario.file("s3"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let endpoint = format!("http://{address}:8333");
        let s3 = Self {
            endpoint,
            server,
            _turn: turn,
        };
        eventually(async || s3.request("PUT", &format!("{}/{bucket}", s3.endpoint)).await).await?;
        Ok(s3)
    }

    pub async fn request(&self, method: &str, url: &str) -> Result<String> {
        anyhow::ensure!(url.starts_with(&self.endpoint), "{url} is not of this server");
        let signed = "--fail --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 --user key:secret --header x-amz-content-sha256:UNSIGNED-PAYLOAD";
        run(
            Command::new("curl")
                .args(signed.split(' '))
                .args(["--request", method, url]),
            "",
        )
        .await
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", self.endpoint.clone()),
            ("AWS_ACCESS_KEY_ID", "key".to_owned()),
            ("AWS_SECRET_ACCESS_KEY", "secret".to_owned()),
        ]
    }

    pub fn signal(&self, how: Signal) -> Result<()> {
        signal(self.server.id().context("it has ended")?, how)
    }
}
