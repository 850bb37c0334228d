//! What a connector is told about a task. Secrets are read for each call, and kept nowhere.

use kube::Client;
use prost::Message;
use prost_reflect::Value;
use taskaction_lifecycle::Fault;

use super::routes::category_of;
use crate::{
    messages::{
        common::RunIdentifier,
        connector::{Connection, CreateRequest, ExecutionId, ExecutionMetadata, JobRequest, NodeId},
        core::{LiteralMap, TaskTemplate},
        from_json, reflect, struct_to_json,
    },
    pod::{environment, execution_labels, secrets, variables::Variables},
    task::{FlyteTask, bad_task},
};

pub async fn create(task: &FlyteTask, attempt: i32, cluster: &Client) -> Result<CreateRequest, Fault> {
    let inputs = if task.input_variables().is_empty() {
        bytes::Bytes::new()
    } else {
        task.input_bytes().await?
    };
    let names = task.names.clone();
    let identity = task
        .template
        .security_context
        .clone()
        .and_then(|context| context.run_as);
    let own_account = identity
        .as_ref()
        .map(|it| it.k8s_service_account.clone())
        .filter(|name| !name.is_empty());
    let run = RunIdentifier {
        project: names.project,
        domain: names.domain,
        name: names.run,
    };
    let metadata = ExecutionMetadata {
        id: Some(ExecutionId {
            task: task.template.id.clone(),
            node: Some(NodeId {
                action: names.action,
                run: Some(run),
            }),
            retry: attempt.saturating_sub(1).try_into().unwrap_or(0),
        }),
        namespace: task.action.namespace.clone(),
        labels: execution_labels(task, attempt),
        annotations: task.action.annotations.clone(),
        service_account: own_account
            .unwrap_or(task.settings.files.executor.default_k8s_service_account.clone()),
        environment: environment::of_the_run(task),
        identity,
    };
    Ok(CreateRequest {
        template: rendered_template(task, attempt, LiteralMap::decode(inputs.clone()).ok().as_ref())?,
        output_prefix: task.directory(attempt).to_string(),
        metadata: Some(metadata),
        connection: Some(connection(task, cluster).await?),
        inputs,
    })
}

pub async fn about(
    task: &FlyteTask,
    attempt: i32,
    job: Vec<u8>,
    cluster: &Client,
) -> Result<JobRequest, Fault> {
    Ok(JobRequest {
        resource_meta: job,
        category: Some(category_of(task)),
        output_prefix: task.directory(attempt).to_string(),
        connection: Some(connection(task, cluster).await?),
    })
}

/// The template with its container's arguments filled in. Reflection keeps the fields that we do not know.
fn rendered_template(task: &FlyteTask, attempt: i32, inputs: Option<&LiteralMap>) -> Result<Vec<u8>, Fault> {
    let mut template = reflect::<TaskTemplate>(&task.encoded_template).map_err(bad_task)?;
    let variables = Variables::new(task, attempt, inputs);
    if template.has_field_by_name("container") {
        let container = template
            .get_field_by_name_mut("container")
            .and_then(Value::as_message_mut);
        let arguments = container
            .and_then(|container| container.get_field_by_name_mut("args"))
            .and_then(Value::as_list_mut);
        for argument in arguments.into_iter().flatten().filter_map(Value::as_string_mut) {
            *argument = variables.render(argument)?;
        }
    }
    Ok(template.encode_to_vec())
}

async fn connection(task: &FlyteTask, cluster: &Client) -> Result<Connection, Fault> {
    let custom = task.template.custom.as_ref().map(struct_to_json);
    let connection = custom.map(from_json::<Connection>).transpose();
    let mut connection = connection
        .map_err(|error| bad_task(format!("custom: {error}")))?
        .unwrap_or_default();
    for secret in connection.secrets.values_mut() {
        *secret = secrets::value(task, secret, cluster).await?;
    }
    Ok(connection)
}
