use serde_json::json;
use taskaction_flyte::messages::workflow::ConditionAction;

use super::rig::{Rig, encoded};
use crate::Test;

#[tokio::test]
async fn a_condition_ends_by_its_signal_or_its_timeout() -> Test {
    let rig = Rig::new().await?;
    let create = async |name, timeout: &str| {
        let spec = encoded::<ConditionAction>(json!({"name": name, "timeout": timeout}))?;
        rig.create(name, &json!({"actionType": "condition", "conditionSpec": spec}))
            .await
    };
    let signal = async |name| {
        let answer = json!({"status": {"signalValue": "CgQKAiAB", "signalledBy": "ops"}});
        rig.cluster
            .call("PATCH", &(rig.action_path(name) + "/status"), &answer)
            .await
    };
    create("overdue", "0.001s").await?;
    signal("overdue").await?;
    let _operator = rig.start("").await?;
    rig.reaches("overdue", "Signaled").await?;

    create("answered", "0s").await?;
    create("ignored", "2s").await?;
    rig.create(
        "broken",
        &json!({"actionType": "condition", "conditionSpec": "/w=="}),
    )
    .await?;
    rig.reaches("answered", "Paused").await?;
    signal("answered").await?;
    let status = rig.reaches("answered", "Signaled").await?;
    assert!(
        status.true_condition("Succeeded").is_some()
            && status.signal_value.is_some()
            && status.message().contains("ops")
    );
    assert_eq!((status.plugin_phase, status.attempts), (None, 0));
    assert_eq!(
        rig.fails("ignored", "ConditionTimedOut", "2s").await?.reason(),
        "TimedOut"
    );
    assert_eq!(
        rig.fails("broken", "InvalidSpec", "spec.conditionSpec")
            .await?
            .reason(),
        "InvalidSpec"
    );
    rig.settled("answered").await?;
    assert_eq!(rig.services("/state", |_| true).await?["events"], json!([]));
    rig.check().await.map(drop)
}
