//! A Flyte action, checked and decoded.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use taskaction_api::TaskActionSpec;
use taskaction_lifecycle::{Action, Backoff, Cause, Fault, Limits, Verdict};

use crate::{
    Settings,
    action::Names,
    messages::{
        brief,
        core::{
            LiteralMap, Primitive, TaskMetadata, TaskTemplate, VariableEntry, literal, primitive, scalar,
            task_metadata::InterruptibleValue,
        },
        positive,
    },
    pod_templates::PodTemplates,
    storage::{Content, Storage},
    uri::Uri,
};

pub const TEMPLATE_LIMIT: usize = 2 << 20;

#[derive(Clone)]
pub struct FlyteTask {
    pub settings: Arc<Settings>,
    pub storage: Arc<Storage>,
    pub pod_templates: Arc<PodTemplates>,
    pub action: Action,
    pub names: Names,
    pub task_type: String,
    pub template: TaskTemplate,
    /// For a connector, which may read fields of the template that we do not know.
    pub encoded_template: Bytes,
    /// The template's own metadata.
    pub options: TaskMetadata,
    pub env_vars: BTreeMap<String, String>,
    /// The run's setting if it has one, since the SDK always sets the task's.
    pub interruptible: bool,
    pub cache_key: String,
    pub run_output_base: String,
    pub input_prefix: Uri,
    /// Holds a directory for each attempt.
    output_root: Uri,
}

impl FlyteTask {
    pub fn new(
        action: &Action,
        spec: &TaskActionSpec,
        settings: Arc<Settings>,
        storage: Arc<Storage>,
    ) -> Result<Self, Fault> {
        let names = Names::of(spec);
        let [task_type, input_uri, run_output_base] =
            [&spec.task_type, &spec.input_uri, &spec.run_output_base]
                .map(|field| field.clone().unwrap_or_default());
        check_required_fields(spec)?;
        let allowed = |field: &str, uri: Result<Uri, String>| {
            let uri = uri.and_then(|uri| storage.allows(&uri).map(|()| uri));
            uri.map_err(|problem| Fault::invalid_spec(format!("spec.{field}: {problem}")))
        };
        let input_prefix = allowed(
            "inputUri",
            input_uri.strip_suffix("/inputs.pb").unwrap_or(&input_uri).parse(),
        )?;
        let base = allowed("runOutputBase", run_output_base.parse())?;
        let output_root = allowed(
            "actionName",
            Ok(base.sharded(&action.namespace, &action.name).join(&names.action)),
        )?;
        let template = decode_template(spec)?;
        let mut options = template.metadata.clone().unwrap_or_default();
        if options.pod_template_name.is_empty() {
            options.pod_template_name = spec.pod_template_name.clone().unwrap_or_default();
        }
        Ok(Self {
            interruptible: spec
                .interruptible
                .unwrap_or(options.interruptible_value == Some(InterruptibleValue::Interruptible(true))),
            pod_templates: Arc::default(),
            encoded_template: spec
                .task_template
                .clone()
                .map(|bytes| bytes.0)
                .unwrap_or_default()
                .into(),
            env_vars: spec.env_vars.clone(),
            cache_key: spec.cache_key.clone().unwrap_or_default(),
            settings,
            storage,
            action: action.clone(),
            names,
            task_type,
            template,
            options,
            run_output_base,
            input_prefix,
            output_root,
        })
    }

    pub fn limits(&self) -> Limits {
        let retries = self.options.retries.unwrap_or_default();
        let timeouts = self.options.timeouts.unwrap_or_default();
        let backoff = retries.backoff.unwrap_or_default();
        let first = positive(backoff.base).unwrap_or_default();
        Limits {
            retries: retries.retries.try_into().unwrap_or(i32::MAX),
            retry_backoff: Backoff {
                first,
                factor: backoff.factor.unwrap_or(1.0),
                cap: positive(backoff.cap).unwrap_or(first.max(Duration::from_hours(1))),
            },
            timeout: positive(self.options.timeout),
            queue_timeout: positive(timeouts.queued_timeout).or(self
                .settings
                .k8s()
                .pod_pending_timeout
                .positive()),
            deadline: positive(timeouts.deadline),
            ..Limits::default()
        }
    }

    /// The directories that hold its inputs and its outputs.
    pub fn own_prefixes(&self) -> Vec<Uri> {
        vec![self.input_prefix.clone(), self.output_root.clone()]
    }

    pub fn directory(&self, attempt: i32) -> Uri {
        self.output_root.join(&attempt.to_string())
    }

    /// Flyte's name for an attempt, which its relaunches share.
    pub fn generated_name(&self, attempt: i32) -> String {
        format!("{}-{}", self.action.name, attempt.saturating_sub(1))
    }

    pub fn input_variables(&self) -> &[VariableEntry] {
        self.template
            .interface
            .as_ref()
            .and_then(|interface| interface.inputs.as_ref())
            .map_or(&[], |map| &map.variables)
    }

    pub fn output_variables(&self) -> &[VariableEntry] {
        self.template
            .interface
            .as_ref()
            .and_then(|interface| interface.outputs.as_ref())
            .map_or(&[], |map| &map.variables)
    }

    pub async fn sleep_length(&self) -> Result<Duration, Fault> {
        let wrong =
            || bad_task("core-sleep takes one input, a duration that is not negative, and has no outputs");
        let ([variable], []) = (self.input_variables(), self.output_variables()) else {
            return Err(wrong());
        };
        let given = self
            .inputs()
            .await?
            .literals
            .remove(&variable.key)
            .and_then(|literal| literal.value);
        let Some(literal::Value::Scalar(scalar)) = given else {
            return Err(wrong());
        };
        match scalar.value {
            Some(scalar::Value::Primitive(Primitive {
                value: Some(primitive::Value::Duration(length)),
            })) if length.seconds >= 0 && length.nanos >= 0 => Ok(positive(Some(length)).unwrap_or_default()),
            _ => Err(wrong()),
        }
    }

    pub async fn inputs(&self) -> Result<LiteralMap, Fault> {
        let uri = self.input_prefix.join("inputs.pb");
        LiteralMap::decode(self.input_bytes().await?)
            .map_err(|error| bad_task(format!("{uri}: {}", brief(&error))))
    }

    pub async fn input_bytes(&self) -> Result<Bytes, Fault> {
        let uri = self.input_prefix.join("inputs.pb");
        match self.storage.read(&uri).await? {
            Content::Bytes(bytes) => Ok(bytes),
            Content::TooLarge { limit_mib } => Err(bad_task(format!(
                "{uri} is larger than the limit of {limit_mib} MiB"
            ))),
            Content::Absent => Err(Fault::system(Cause::Storage, format!("{uri} does not exist"))),
        }
    }
}

pub fn check_required_fields(spec: &TaskActionSpec) -> Result<(), Fault> {
    let required = [
        ("runName", &spec.run_name),
        ("actionName", &spec.action_name),
        ("project", &spec.project),
        ("domain", &spec.domain),
        ("taskType", &spec.task_type),
        ("inputUri", &spec.input_uri),
        ("runOutputBase", &spec.run_output_base),
    ];
    let empty = required
        .iter()
        .filter(|(_, value)| value.as_deref().is_none_or(str::is_empty));
    match empty.map(|(field, _)| *field).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        empty => Err(Fault::invalid_spec(format!(
            "required spec fields are empty: [{}]",
            empty.join(" ")
        ))),
    }
}

pub fn decode_template(spec: &TaskActionSpec) -> Result<TaskTemplate, Fault> {
    let bytes = spec.task_template.as_ref().map_or(&[][..], |bytes| &bytes.0);
    let decoded = match bytes.len() {
        0 => Err("is empty".to_owned()),
        1..=TEMPLATE_LIMIT => TaskTemplate::decode(bytes).map_err(|error| brief(&error)),
        _ => Err(format!(
            "is larger than the limit of {} MiB",
            TEMPLATE_LIMIT >> 20
        )),
    };
    decoded.map_err(|problem| Fault::invalid_spec(format!("spec.taskTemplate: {problem}")))
}

/// A template that decodes, but cannot be run.
pub fn bad_task(message: impl AsRef<str>) -> Fault {
    Fault::new(Verdict::Invalid, Cause::Code("BadTaskSpecification"), message)
}

/// The action's template in proto3's JSON form, if it decodes.
pub fn describe_template(spec: &TaskActionSpec) -> Option<serde_json::Value> {
    crate::messages::to_json(&decode_template(spec).ok()?).ok()
}
