//! An action's spans, at a collector.

use taskaction_testbed::{
    process::Signal,
    receiver::{Mood, Receiver},
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
    wait::until,
};

use super::TOKEN;
use crate::Test;

#[tokio::test]
async fn a_task_is_told_its_span_and_a_collector_in_trouble_costs_only_spans() -> Test {
    let mut scenario = Scenario::new().await?;
    let collector = Receiver::start().await?;
    scenario.env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()),
        ("OTEL_EXPORTER_OTLP_HEADERS", format!("api-key={TOKEN}")),
    ];
    let mut operator = scenario.operator("").await?;
    let trace = "ab".repeat(16);
    let action = manifest("traced", &scripted("exit 1")).with(
        "metadata.annotations.traceparent",
        format!("00-{trace}-{}-01", "cd".repeat(8)),
    );
    scenario.kubectl_with("create -f -", &action.to_string()).await?;
    let spans = collector.request_with("cicd.pipeline.task.run.result").await?;
    let told = scenario
        .kubectl("get pod traced-0 -o jsonpath={.spec.containers[0].env[?(@.name=='TRACEPARENT')].value}")
        .await?;
    let [_, trace_id, span_id, _] = told.split('-').collect::<Vec<_>>()[..] else {
        anyhow::bail!("TRACEPARENT is {told}")
    };
    let mentions = |id: [u8; 8]| spans.body().windows(8).filter(|bytes| *bytes == id).count();
    // The attempt has that id, and its start has it as its parent.
    assert_eq!(
        (
            trace_id,
            mentions(u64::from_str_radix(span_id, 16)?.to_be_bytes()),
            mentions([0xcd; 8])
        ),
        (trace.as_str(), 2, 1)
    );
    assert_eq!(spans.uri().path(), "/v1/traces");

    for (name, mood) in [
        ("refused", Mood::Refusing(401)),
        ("down", Mood::Down),
        ("hangs", Mood::Hanging),
    ] {
        let tries = collector.tries();
        collector.set(mood);
        scenario.create(name, &scripted("exit 0")).await?;
        scenario.reaches(name, "Completed").await?;
        until("it has been tried", || collector.tries() > tries).await?;
    }
    until("it is noted", || {
        operator.log().contains("has not taken some spans")
    })
    .await?;
    assert!(!operator.log().contains(TOKEN));
    scenario.check().await?;
    assert!(operator.stop(Signal::TERM).await?.success());
    Ok(())
}
