//! A sweep from the command line, from its start to its retry.

use serde_json::{Value, json};
use taskaction_testbed::{scenario::Scenario, spec::RUNNER_IMAGE};

use crate::{
    Test,
    cli::{plugin, taskaction},
};

/// The second item fails unless `FIXED` is set. Its file's name is not for a shell, nor for a spreadsheet.
const SCRIPT: &str = r#"echo "read $0"; [ "$N" != 2 ] || [ "$FIXED" ] || exit 7; echo "{\"loss\": -$N}" >/dev/termination-log"#;
const ITEMS: &str = "\u{FEFF}N;FILE\r\n1;a.csv\r\n2;\"=$(N) `id` $$\"\r\n10;c d\r\n";

async fn fails_and_is_mended(items_per_pod: &str) -> anyhow::Result<(Scenario, usize)> {
    let (scenario, _operator) = Scenario::with_operator(&format!("--runner-image={RUNNER_IMAGE}")).await?;
    let items = scenario.write("items.csv", &ITEMS)?;
    let run = format!(
        "-n {} run sweep --image=busybox:1.35 --items={items} --items-per-pod={items_per_pod} -- sh -c",
        scenario.namespace
    );
    let arguments: Vec<_> = run.split(' ').chain([SCRIPT, "$(FILE)"]).collect();
    let said = plugin(scenario.cluster.kubeconfig(), &arguments, b"").await?;
    assert!(
        said.code == 1 && said.err.contains("1 of 3 items failed"),
        "{said:?}"
    );
    let why = taskaction(&scenario, 0, "why sweep", "").await?.out;
    assert!(
        why.contains("1 with NonZeroExit (1)") && why.contains("logs sweep --index 1"),
        "{why}"
    );
    let log = taskaction(&scenario, 0, "logs sweep --index 1", "").await?.out;
    assert!(
        log.contains("read =$(N) `id` $$\n") && !log.contains("a.csv"),
        "{log}"
    );
    assert!(
        taskaction(&scenario, 0, "logs sweep", "")
            .await?
            .out
            .contains("[2] read c d\n")
    );
    taskaction(&scenario, 2, "logs sweep --index 3", "").await?;

    taskaction(&scenario, 2, "retry sweep -e N=1", "").await?;
    taskaction(&scenario, 0, "retry sweep", "").await?;
    taskaction(&scenario, 1, "wait sweep", "").await?;
    taskaction(&scenario, 0, "retry sweep -e FIXED=yes", "").await?;
    assert!(
        taskaction(&scenario, 0, "wait sweep", "")
            .await?
            .out
            .starts_with("sweep: 3 items: 3 succeeded")
    );
    assert!(
        taskaction(&scenario, 0, "why sweep", "")
            .await?
            .out
            .starts_with("sweep: Completed")
    );
    taskaction(&scenario, 2, "retry sweep", "").await?;
    let csv = taskaction(&scenario, 0, "results sweep -o csv", "").await?.out;
    assert!(csv.contains("\n1,'=$(N) `id` $$,2,succeeded,0,"), "{csv}");
    let pods = scenario.check().await?.pods;
    Ok((scenario, pods))
}

#[tokio::test]
async fn a_retry_runs_only_the_failed_item_and_the_whole_has_one_answer() -> Test {
    let (scenario, pods) = fails_and_is_mended("1").await?;
    assert_eq!(pods, 5);
    let rows = taskaction(&scenario, 0, "results sweep --sort-by=loss -o json", "")
        .await?
        .out;
    let rows: Vec<Value> = serde_json::from_str(&rows)?;
    assert_eq!(
        rows.iter()
            .map(|row| json!([row["index"], row["loss"]]))
            .collect::<Value>(),
        json!([[2, -10], [1, -2], [0, -1]])
    );
    Ok(())
}

#[tokio::test]
async fn so_it_is_with_several_items_to_a_pod() -> Test {
    assert_eq!(fails_and_is_mended("2").await?.1, 4);
    Ok(())
}
