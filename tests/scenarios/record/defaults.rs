//! The administrator's default timeout and TTLs.

use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, scripted},
};

use crate::Test;

#[tokio::test]
async fn the_administrators_defaults_yield_to_an_actions_own_limits() -> Test {
    let (scenario, _operator) =
        Scenario::with_operator("--default-timeout=2s --ttl-after-success=0s --ttl-after-failure=7d").await?;
    scenario
        .create(
            "own",
            &scripted("run 4000 exit 0")
                .with("timeout", "1h")
                .with("ttlSecondsAfterFinished", 3600),
        )
        .await?;
    scenario.create("hangs", &scripted("run")).await?;
    scenario.create("succeeds", &scripted("exit 0")).await?;
    scenario.gone(&scenario.action_path("succeeds")).await?;
    scenario.reaches("own", "Completed").await?;
    assert_eq!(
        scenario
            .fails("hangs", "Timeout", "2s")
            .await?
            .default_failure_ttl
            .as_deref(),
        Some("168h")
    );
    scenario.check().await.map(drop)
}
