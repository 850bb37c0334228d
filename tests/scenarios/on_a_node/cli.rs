//! The plugin's commands that need a container's log or a kubelet's Events.

use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, shell},
};

use crate::{
    Test,
    cli::{plugin, taskaction},
};

#[tokio::test]
async fn run_streams_every_attempt_and_exits_with_the_outcome() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let flags = format!(
        "-n {} run task --image busybox:1.35 --retries 1 --retry-backoff 1s --memory 32Mi -e WORD=$(hi) --",
        scenario.namespace
    );
    let arguments: Vec<_> = flags
        .split(' ')
        .chain(["sh", "-c", "echo $WORD $HOSTNAME; sleep 2; [ $HOSTNAME = task-1 ]"])
        .collect();
    let said = plugin(scenario.cluster.kubeconfig(), &arguments, b"").await?;
    assert_eq!((said.code, said.out.as_str()), (0, "$(hi) task-0\n$(hi) task-1\n"), "{said:?}");
    assert!(said.err.contains("attempt 1 failed") && said.err.contains("task: Completed"), "{said:?}");
    for (arguments, log) in [
        ("logs task", "$(hi) task-1\n"),
        ("logs task -f", "$(hi) task-1\n"),
        ("logs task --attempt 1", "$(hi) task-0\n"),
    ] {
        assert_eq!(taskaction(&scenario, 0, arguments, "").await?.out, log);
    }
    assert!(
        taskaction(&scenario, 1, "run fails --image busybox:1.35 -- false", "")
            .await?
            .err
            .contains("NonZeroExit")
    );

    scenario.kubectl("delete pod task-0").await?;
    scenario.kubectl("run task-0 --image=busybox:1.35 --restart=Never -- echo private").await?;
    assert_eq!(taskaction(&scenario, 2, "logs task --attempt 1", "").await?.out, "");

    scenario.create("stuck", &shell("true").with("template.spec.nodeSelector.pool", "none")).await?;
    scenario.waits_for("stuck", "Unschedulable").await?;
    scenario
        .object(&scenario.path("events?fieldSelector=reason=FailedScheduling"), |list| {
            list["items"][0].is_object()
        })
        .await?;
    assert!(taskaction(&scenario, 0, "why stuck", "").await?.out.contains("Event    FailedScheduling"));
    scenario.check().await.map(drop)
}
