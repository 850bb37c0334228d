//! The gauges that name single actions, for alerts.

use serde_json::json;
use taskaction_testbed::{
    process::Signal,
    scenario::Scenario,
    spec::{Edit, scripted},
};

use crate::{Test, cli::taskaction};

#[tokio::test]
async fn the_gauges_name_a_failure_until_it_is_retried_and_a_long_run_with_no_timeout() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    let series = |metric, name| {
        format!(
            r#"taskaction_{metric}{{action_namespace="{}",name="{name}""#,
            scenario.namespace
        )
    };
    scenario.create("fails", &scripted("exit 1")).await?;
    for (name, spec) in [
        ("long", scripted("run")),
        ("bounded", scripted("run").with("timeout", "100h")),
    ] {
        scenario.create(name, &spec).await?;
        scenario.reaches(name, "Executing").await?;
    }
    operator
        .shows(&format!(
            r#"{},code="NonZeroExit"}} 1"#,
            series("failed", "fails")
        ))
        .await?;
    operator.stop(Signal::TERM).await?;
    let yesterday = taskaction_api::Timestamp::now() - std::time::Duration::from_hours(25);
    let patch = json!([{"op": "replace", "path": "/status/attemptHistory/0/startedAt", "value": format!("{yesterday:.0}")}]);
    scenario
        .kubectl(&format!(
            "patch taskaction long bounded --subresource=status --type=json --patch={patch}"
        ))
        .await?;
    taskaction(&scenario, 0, "retry fails", "").await?;
    let operator = scenario.operator("").await?;
    let metrics = operator
        .answers("/metrics", 200, &series("unbounded_seconds", "long"))
        .await?;
    assert!(
        !metrics.contains(r#"name="bounded""#) && !metrics.contains(&series("failed", "fails")),
        "{metrics}"
    );
    Ok(())
}
