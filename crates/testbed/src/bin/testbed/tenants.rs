//! How long one action takes beside each kind of bad tenant.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    node,
    spec::{Edit, as_job, scripted},
    webhook::{Answer, Webhook, await_refusal},
};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep},
};

use crate::{
    audit::Audit,
    bench::{OURS, leading, replica},
    load::{Kind, Load},
};

struct Neighbour(Load);

impl Neighbour {
    /// Prints the slowest of five actions, which are submitted one at a time.
    async fn beside(&mut self, tenant: &str) -> Result<()> {
        let mut slowest = Duration::ZERO;
        for _ in 0..5 {
            slowest = slowest.max(self.0.run(1, "exit 0").await?);
            sleep(Duration::from_millis(500)).await;
        }
        println!("{:>6} ms for one action beside {tenant}", slowest.as_millis());
        Ok(())
    }
}

pub async fn run(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let mut neighbour = Neighbour(Load::new(cluster, Kind::Action).await?);
    println!();

    let mut tenant = Load::new(cluster, Kind::Action).await?;
    let arguments: Vec<_> = (0..40_000).map(|number| format!("file{number}")).collect();
    let rule = "X.exists(a, !(a in X))";
    let job = as_job(scripted("run").with("template.spec.containers.0.args", arguments)).with(
        "resource.succeededWhen",
        rule.replace('X', "self.spec.template.spec.containers[0].args"),
    );
    let names = tenant.submit(10, &job).await?;
    neighbour.beside("10 expressions over their budget").await?;
    tenant.until(&names, "PermanentFailure").await?;

    let large = scripted("exit 0").with("template.spec.containers.0.args", ["x".repeat(1_000_000)]);
    let began = Instant::now();
    let names = tenant.submit(300, &large).await?;
    neighbour
        .beside("300 templates of 1 MB that are being launched")
        .await?;
    tenant.until(&names, "Completed").await?;
    println!(
        "those ended {:.0?} after the first was submitted",
        began.elapsed()
    );
    neighbour.beside("those, while their Pods are released").await?;
    sleep(Duration::from_secs(30)).await;
    neighbour.beside("those, finished").await?;

    tenant
        .submit(
            1,
            &scripted("exit 1")
                .with("retries", 1_000_000)
                .with("retryBackoff", "0s"),
        )
        .await?;
    neighbour.beside("a million retries with no back-off").await?;

    let connections = try_join_all((0..1100).map(|_| TcpStream::connect(&operator.address))).await?;
    neighbour.beside("1,100 idle connections").await?;
    drop(connections);

    behind_a_quota(cluster, &mut neighbour).await?;
    behind_a_slow_webhook(cluster, &mut neighbour).await
}

async fn behind_a_quota(cluster: &Cluster, neighbour: &mut Neighbour) -> Result<()> {
    let mut tenant = Load::new(cluster, Kind::Action).await?;
    tenant.run(1, "run").await?;
    cluster
        .kubectl(&format!(
            "create quota full --hard=pods=1 --namespace={}",
            tenant.namespace
        ))
        .await?;
    let probe = json!({"metadata": {"name": "probe"}, "spec": scripted("")["template"]["spec"]});
    await_refusal(cluster, &tenant.namespace, &probe, "exceeded quota").await?;
    let names = tenant.submit(2000, &scripted("run")).await?;
    neighbour.beside("2,000 actions that meet a full quota").await?;
    tenant.until(&names, "Queued").await?;
    sleep(Duration::from_secs(5)).await;
    let audit = Audit::from_now(cluster)?;
    let quiet = Duration::from_secs(75);
    sleep(quiet).await;
    println!(
        "requests in {quiet:?} while those wait: {:?}",
        audit.requests(OURS, Some(&tenant.namespace))?.counts
    );
    Ok(())
}

async fn behind_a_slow_webhook(cluster: &Cluster, neighbour: &mut Neighbour) -> Result<()> {
    let slow_webhook = async |namespace: &str| {
        let review = async |_: Value| {
            sleep(Duration::from_secs(10)).await;
            Answer::Allow
        };
        Webhook::start(cluster, namespace, &["CREATE"], review).await
    };
    let mut tenant = Load::new(cluster, Kind::Action).await?;
    tenant.run(2, "run").await?;
    let _webhook = slow_webhook(&tenant.namespace).await?;
    tenant.submit(2000, &scripted("run")).await?;
    let namespace = tenant.namespace.clone();
    let began = Instant::now();
    let abort = format!("/apis/flyte.org/v1/namespaces/{namespace}/taskactions/task-0");
    cluster
        .call("PATCH", &abort, &json!({"spec": {"abort": true}}))
        .await?;
    tenant.until(&["task-0".to_owned()], "Aborted").await?;
    let abort = began.elapsed();
    let began = Instant::now();
    node::exit(
        cluster,
        &format!("/api/v1/namespaces/{namespace}/pods/task-1-0"),
        0,
    )
    .await?;
    tenant.until(&["task-1".to_owned()], "Completed").await?;
    println!(
        "behind 2,000 launches and a 10 s webhook: an abort {abort:.0?}, a result {:.0?}",
        began.elapsed()
    );
    neighbour.beside("those launches").await?;

    let mut others = Vec::new();
    for _ in 0..40 {
        let tenant = Load::new(cluster, Kind::Action).await?;
        others.push((slow_webhook(&tenant.namespace).await?, tenant));
    }
    for (_, tenant) in &mut others {
        tenant.submit(20, &scripted("run")).await?;
    }
    neighbour.beside("40 namespaces behind that webhook").await
}
