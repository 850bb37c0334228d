use serde_json::json;
use taskaction_flyte::messages::core::{LiteralMap, TaskTemplate};
use taskaction_testbed::{process::Signal, spec::Edit};

use crate::{
    Test,
    flyte::rig::{Rig, encoded},
};

#[tokio::test]
async fn both_forms_last_exactly_as_long_across_a_restart_with_no_pod() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.start("").await?;
    std::fs::create_dir_all(rig.file("bucket/in"))?;
    let inputs =
        encoded::<LiteralMap>(json!({"literals": {"d": {"scalar": {"primitive": {"duration": "5s"}}}}}))?;
    std::fs::write(rig.file("bucket/in/inputs.pb"), inputs.0)?;
    let flytes = |run, variables| {
        anyhow::Ok(
            rig.spec(
                run,
                &encoded::<TaskTemplate>(json!({"interface": {"inputs": {"variables": variables}}}))?,
            )
            .with("taskType", "core-sleep"),
        )
    };
    rig.create("wrong", &flytes("wrong", json!([]))?).await?;
    rig.fails("wrong", "BadTaskSpecification", "core-sleep takes one input")
        .await?;
    let mut starts = Vec::new();
    for (name, spec) in [
        ("plain", json!({"sleep": "5s"})),
        ("flytes", flytes("flytes", json!([{"key": "d"}]))?),
    ] {
        rig.create(name, &spec).await?;
        starts.push((
            name,
            rig.reaches(name, "Executing").await?.attempt_history[0]
                .started_at
                .clone()
                .unwrap()
                .0,
        ));
    }
    operator.stop(Signal::KILL).await?;
    let _operator = rig.start("").await?;
    for (name, start) in starts {
        let end = rig.reaches(name, "Completed").await?.attempt_history[0]
            .finished_at
            .clone()
            .unwrap()
            .0;
        assert!(end.duration_since(start).as_millis() == 5000 && end <= taskaction_api::Timestamp::now());
    }
    assert_eq!(rig.check().await?.pods, 0);
    Ok(())
}
