//! Makes a Pod run its batch of items through the runner.

use std::time::Duration;

use serde_json::{Map, Value, json};
use taskaction_api::{ExitCodeAction, PRIMARY_ANNOTATION};
use taskaction_items::{INSTRUCTIONS_VARIABLE, Indexes, Instructions, RUNNER_PROGRAM, in_pieces, literal};
use taskaction_lifecycle::Fault;

use crate::ownership::Claim;

/// The name of the init container and of the volume.
pub const NAME: &str = "taskaction-runner";
const FOLDER: &str = "/.taskaction";
/// The runner's termination message has a path of its own, so that no item can overwrite it.
const PROGRESS_FILE: &str = "/dev/taskaction-progress";
const USUAL_MESSAGE_FILE: &str = "/dev/termination-log";
const USUAL_GRACE_SECONDS: u64 = 30;
/// By then the pauses have stopped growing.
const MOST_PAUSES: i32 = 32;

pub fn install(pod: &mut Value, batch: &Indexes, claim: Claim<'_>) -> Result<(), Fault> {
    let image = claim.target.runner_image.as_ref().ok_or_else(|| {
        Fault::plugin_not_found(
            "spec.array.itemsPerPod: above 1 needs the operator's --runner-image, which the chart sets",
        )
    })?;
    let primary = pod["metadata"]["annotations"][PRIMARY_ANNOTATION].clone();
    let grace = pod["spec"]["terminationGracePeriodSeconds"]
        .as_u64()
        .unwrap_or(USUAL_GRACE_SECONDS);
    let mut containers = pod["spec"]["containers"].as_array_mut().into_iter().flatten();
    let Some(main) = containers.find(|it| it.is_object() && it["name"] == primary) else {
        return Err(Fault::invalid_spec(
            "spec.template.spec.containers: each needs a name",
        ));
    };
    let instructions = Instructions {
        grace: Duration::from_secs(grace),
        ..instructions(main, batch, claim)?
    };
    for (name, value) in in_pieces(INSTRUCTIONS_VARIABLE, &instructions) {
        append(&mut main["env"], json!({"name": name, "value": literal(&value)}));
    }
    let message_file = main["terminationMessagePath"]
        .as_str()
        .unwrap_or(USUAL_MESSAGE_FILE)
        .to_owned();
    let mounts = &mut main["volumeMounts"];
    append(
        mounts,
        json!({"name": NAME, "mountPath": FOLDER, "readOnly": true}),
    );
    append(
        mounts,
        json!({"name": NAME, "mountPath": message_file, "subPath": "unread-message"}),
    );
    main["terminationMessagePath"] = PROGRESS_FILE.into();
    main["command"] = json!([format!("{FOLDER}/runner")]);
    main["args"] = Value::Null;
    // With the task's own settings it passes the same policies, and adds nothing to the Pod's requests.
    let installer = json!({
        "name": NAME,
        "image": image,
        "command": [RUNNER_PROGRAM, "install", FOLDER],
        "volumeMounts": [{"name": NAME, "mountPath": FOLDER}],
        "securityContext": main["securityContext"],
        "resources": main["resources"],
    });
    append(&mut pod["spec"]["initContainers"], installer);
    append(&mut pod["spec"]["volumes"], json!({"name": NAME, "emptyDir": {}}));
    Ok(())
}

/// Only the operator knows which image has the runner on each target.
pub fn fill_in_its_image(spec: &mut Map<String, Value>, claim: Claim<'_>) -> Result<(), Fault> {
    let steps = spec
        .get_mut("initContainers")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for step in steps.filter(|it| it["command"][0] == RUNNER_PROGRAM && it["image"].is_null()) {
        let unknown = || {
            Fault::plugin_not_found("copied files need the operator's --runner-image, which the chart sets")
        };
        step["image"] = json!(claim.target.runner_image.as_ref().ok_or_else(unknown)?);
    }
    Ok(())
}

fn instructions(
    main: &Value,
    batch: &Indexes,
    Claim { action, run, .. }: Claim<'_>,
) -> Result<Instructions, Fault> {
    let list = |field: &str| main[field].as_array().into_iter().flatten();
    let words = list("command")
        .chain(list("args"))
        .map(|word| word.as_str().map(str::to_owned));
    let command = words.collect::<Option<_>>().ok_or_else(|| {
        Fault::invalid_spec("spec.template.spec.containers: a command has only text; put a number in quotes")
    })?;
    let env = list("env").filter_map(|entry| {
        Some((
            entry["name"].as_str()?.to_owned(),
            entry["value"].as_str()?.to_owned(),
        ))
    });
    let codes = |wanted: ExitCodeAction| {
        let first_rule = |code: &i32| {
            action
                .on_exit_codes
                .iter()
                .find(|rule| rule.values.contains(code))
        };
        (1..=255)
            .filter(|code| first_rule(code).is_some_and(|rule| rule.action == wanted))
            .collect()
    };
    let done = run.items.as_deref().cloned().unwrap_or_default();
    let limits = &action.limits;
    Ok(Instructions {
        command,
        env: env
            .filter(|(name, value)| value.contains("$(") && !name.starts_with("TASKACTION_"))
            .collect(),
        next: done.unfinished(batch).first().unwrap_or(u32::MAX),
        attempt: done.attempts_spent.saturating_add(1),
        retries: limits.retries.try_into().unwrap_or(0),
        pauses: (1..=limits.retries.min(MOST_PAUSES))
            .map(|nth| limits.retry_pause(nth))
            .collect(),
        timeout: limits.timeout.or(run.default_timeout),
        final_codes: codes(ExitCodeAction::Fail),
        ignored_codes: codes(ExitCodeAction::Ignore),
        max_relaunches: run.relaunch_limit.try_into().unwrap_or(0),
        progress_file: PROGRESS_FILE.to_owned(),
        ..Instructions::default()
    })
}

/// Anything but a list is left for the API server to refuse.
fn append(list: &mut Value, item: Value) {
    match list {
        Value::Null => *list = json!([item]),
        Value::Array(items) => items.push(item),
        _ => {}
    }
}
