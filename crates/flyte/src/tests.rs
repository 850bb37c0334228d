mod decoding;
mod engines;
mod pods;
mod settings;

use std::sync::Arc;

use k8s_openapi::ByteString;
use prost::{Message, Name};
use serde_json::{Value, json};
use taskaction_api::TaskActionSpec;
use taskaction_lifecycle::{Action, Fault};

use crate::{
    Settings,
    messages::{core::TaskTemplate, from_json},
    storage::Storage,
    task::FlyteTask,
};

pub fn message<M: Message + Name + Default>(json: Value) -> M {
    from_json(json).unwrap()
}

/// The root action of the run `r1`, with these changes to its spec.
fn task_of(template: Vec<u8>, mut config: Value, options: Value, changes: Value) -> Result<FlyteTask, Fault> {
    let mut spec = json!({
        "runName": "r1", "actionName": "a0", "project": "p", "domain": "d", "taskType": "python",
        "inputUri": "s3://b/in/inputs.pb", "runOutputBase": "s3://b/p/d/r1/", "taskTemplate": ByteString(template),
    });
    spec.as_object_mut()
        .unwrap()
        .extend(serde_json::from_value::<serde_json::Map<_, _>>(changes).unwrap());
    config["storage"]["container"] = "b".into();
    let spec: TaskActionSpec = serde_json::from_value(spec).unwrap();
    let settings = Arc::new(Settings::new(Some(&config), serde_json::from_value(options).unwrap()).unwrap());
    let labels = [("team".to_owned(), "action".to_owned())].into();
    let action = Action {
        namespace: "flyte".to_owned(),
        name: "r1-a0".to_owned(),
        labels,
        ..Action::default()
    };
    FlyteTask::new(&action, &spec, settings.clone(), Arc::new(Storage::new(settings)))
}

fn encoded(template: Value) -> Vec<u8> {
    message::<TaskTemplate>(template).encode_to_vec()
}

fn task(template: Value, config: Value) -> FlyteTask {
    task_of(encoded(template), config, json!({}), json!({})).unwrap()
}
