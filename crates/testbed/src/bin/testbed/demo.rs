use std::{
    collections::HashMap,
    fs,
    sync::atomic::{AtomicU8, Ordering},
    time::Instant,
};

use anyhow::{Result, ensure};
use taskaction_testbed::{
    cluster::has_real_node,
    process::{built, output},
    repository,
    scenario::Scenario,
    wait::eventually,
    webhook::{Answer, Webhook},
};

/// Each example, and how it should end.
const EXAMPLES: [(&str, &str); 5] = [
    ("sweep", "Completed"),
    ("hello", "Completed"),
    ("denied", "PermanentFailure"),
    ("survivor", "Completed"),
    ("failover", "Completed"),
];

pub async fn run() -> Result<()> {
    println!("starting the operator, and a webhook that checks Secrets and breaks down twice");
    let scenario = Scenario::new().await?;
    let targets = repository("examples/values/targets.yaml");
    let _operator = scenario
        .operator(&format!(
            "--system-failure-backoff=1s --config={}",
            scenario.write("config", &fs::read_to_string(targets)?)?
        ))
        .await?;
    let breakdowns = AtomicU8::new(0);
    let _webhook = Webhook::for_secrets(&scenario.cluster, &scenario.namespace, move |request| {
        if request["name"] == "survivor-0" && breakdowns.fetch_add(1, Ordering::Relaxed) < 2 {
            return Answer::Deny(500, "policy store is unavailable".to_owned());
        }
        Answer::Allow
    })
    .await?;

    for (name, _) in EXAMPLES {
        println!("$ kubectl apply -f examples/{name}.yaml");
        let example = fs::read_to_string(repository(&format!("examples/{name}.yaml")))?;
        scenario.kubectl_with("apply -f -", &example).await?;
    }
    println!();
    let began = Instant::now();
    let mut shown = HashMap::new();
    eventually(async || {
        let mut all_ended = true;
        for (name, _) in EXAMPLES {
            let status = scenario.status(name).await?;
            for tried in &status.targets_tried {
                if shown.insert(tried.target.clone(), String::new()).is_none() {
                    println!(
                        "{:4.1}s  {name:<9} gives up on {}: {}",
                        began.elapsed().as_secs_f32(),
                        tried.target,
                        tried.message
                    );
                }
            }
            let line = format!("{name:<9} {:<17} {}", status.reason(), status.message());
            if !status.reason().is_empty()
                && shown.insert(name.to_owned(), line.clone()).as_ref() != Some(&line)
            {
                println!("{:4.1}s  {line}", began.elapsed().as_secs_f32());
            }
            all_ended &= status.is_final();
        }
        ensure!(all_ended, "some examples have not ended");
        Ok(())
    })
    .await?;

    print!(
        "\n$ kubectl get taskactions -l '!taskaction.flyte.org/array'\n{}",
        scenario
            .kubectl("get taskactions -l !taskaction.flyte.org/array")
            .await?
    );
    for arguments in [
        if has_real_node() {
            "results sweep --sort-by loss"
        } else {
            "results sweep"
        },
        "why denied",
        "preview -f examples/denied.yaml",
    ] {
        let mut plugin = scenario.cluster.tool(built("kubectl-taskaction")?);
        let said = output(
            plugin
                .current_dir(repository(""))
                .args(["-n", &scenario.namespace])
                .args(arguments.split(' ')),
            b"",
        )
        .await?;
        let (hidden, shown) = if said.stderr.is_empty() {
            ("", said.stdout)
        } else {
            (" >/dev/null", said.stderr)
        };
        print!(
            "\n$ kubectl taskaction {arguments}{hidden}\n{}",
            String::from_utf8(shown)?
        );
    }
    for (name, ending) in EXAMPLES {
        scenario.reaches(name, ending).await?;
    }
    scenario.check().await?;
    println!("\nremoving the cluster");
    Ok(())
}
