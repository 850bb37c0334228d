//! Tasks that Flyte's own SDK serializes and runs, unmodified, against a real S3 server.

use std::{fs, process::Stdio};

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{process::run, spec::Edit, wait::eventually};
use tokio::process::{Child, Command};

use super::python::pod_with_python;
use crate::{
    Test, counters,
    flyte::rig::{Rig, python},
};

const ENTRY: &str = "u__org__flyte__domain__d__project____key__token";
const MD5_OF_ENTRY: &str = "de8d30ea371e6e94e8d3a1370ade1824";

/// It listens on the node's address, which exists only inside the test cluster's own network.
fn start_s3(rig: &Rig, address: &str) -> Result<Child> {
    let identity = json!({"name": "flyte", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin", "Read", "Write", "List"]});
    let identities = rig.write("s3.json", &json!({"identities": [identity]}))?;
    fs::create_dir(rig.file("s3"))?;
    let mut server = Command::new("weed");
    server.args([
        "server",
        "-s3",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=8",
        "-ip",
        address,
        "-s3.config",
        &identities,
    ]);
    Ok(server
        .arg("-dir")
        .arg(rig.file("s3"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?)
}

#[tokio::test]
async fn five_tasks_of_the_sdk() -> Test {
    let mut rig = Rig::new().await?;
    let address = std::env::var("NODE_IP")?;
    let (_s3, endpoint) = (start_s3(&rig, &address)?, format!("http://{address}:8333"));
    let store = [
        ("FLYTE_AWS_ENDPOINT", endpoint.as_str()),
        ("FLYTE_AWS_ACCESS_KEY_ID", "key"),
        ("FLYTE_AWS_SECRET_ACCESS_KEY", "secret"),
    ];
    let stow = json!({"endpoint": endpoint, "auth_type": "accesskey", "access_key_id": "key", "secret_key": "secret", "region": "us-east-1"});
    rig.bucket = "s3://flyte".to_owned();
    rig.config["storage"] =
        json!({"type": "stow", "container": "flyte", "stow": {"kind": "s3", "config": stow}});
    rig.config["plugins"]["k8s"]["default-env-vars"] =
        store.iter().map(|(name, value)| json!({*name: value})).collect();
    rig.options = rig.options.take().with("secrets", "native").with("storagePrefixes", Value::Null);
    rig.pod_template(pod_with_python().await?).await?;
    rig.allow("get", "secrets").await?;
    rig.kubectl(&format!("create secret generic {MD5_OF_ENTRY} --from-literal={ENTRY}=7654300")).await?;
    let operator = rig.start("").await?;

    let client = async |arguments: &[&str]| run(python("client.py")?.envs(store).args(arguments), "").await;
    eventually(async || tokio::net::TcpStream::connect((address.as_str(), 8333)).await.map_err(Into::into))
        .await?;
    let create_bucket = "--fail --noproxy * --request PUT --aws-sigv4 aws:amz:us-east-1:s3 --user key:secret \
        --header x-amz-content-sha256:UNSIGNED-PAYLOAD";
    run(Command::new("curl").args(create_bucket.split(' ')).arg(format!("http://{address}:8333/flyte")), "")
        .await?;
    let submit =
        ["submit", "s3://flyte/in/inputs.pb", "double", "raises", "reads_secret", "lacks_secret", "overruns"];
    let templates: Value = serde_json::from_str(&eventually(async || client(&submit).await).await?)?;
    for task in &submit[2..] {
        let run = task.replace('_', "-");
        rig.create(&run, &rig.spec(&run, &templates[task])).await?;
    }
    let result = async |run| {
        rig.reaches(run, "Completed").await?;
        let event = rig.event_of(run, 1, "SUCCEEDED").await?;
        client(&["result", event["outputs"]["outputUri"].as_str().unwrap_or_default()]).await
    };

    let lacking =
        rig.fails("lacks-secret", "SecretNotFound", "\"test1\" does not exist; looked in namespace").await?;
    assert_eq!((counters(&lacking), lacking.attempt_history.len()), ([1, 0, 0], 0));
    assert_eq!(result("double").await?, "42\n");
    assert_eq!(result("reads-secret").await?, "7654321\n");
    assert!(
        !(rig.kubectl("get pods,taskactions,events -o json").await? + &operator.log()).contains("7654300")
    );
    let raised = rig.fails("raises", "ValueError", "attempt 1 cannot use 21").await?;
    assert_eq!((counters(&raised), raised.attempt_history[0].exit_code), ([2, 0, 0], Some(0)));
    assert_eq!(rig.fails("overruns", "Timeout", "3s").await?.reason(), "TimedOut");
    rig.event_of("overruns", 1, "TIMED_OUT").await?;

    rig.create("again", &rig.spec("again", &templates["double"])).await?;
    assert_eq!(result("again").await?, "42\n");
    assert_eq!(rig.check().await?.pods, 5);
    Ok(())
}
