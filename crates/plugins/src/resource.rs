//! Runs any namespaced object as the task, and tells its state by CEL expressions.

mod drivers;
mod expression;
mod kinds;
mod plugin;
mod rules;
mod view;

use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_api::ResourceWork;
use taskaction_lifecycle::Fault;

pub use self::kinds::AllowedKind;
pub(crate) use self::plugin::ResourcePlugin;
use self::{rules::Rules, view::RULES_ANNOTATION};

/// A JobSet's, the shortest among the well-known kinds: their operators add to the name.
pub const NAME_LIMIT: usize = 41;

/// The work of `spec.resource`.
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    work: ResourceWork,
}

impl Resource {
    pub fn new(work: &ResourceWork) -> Result<Self, Fault> {
        let manifest = Value::Object(work.manifest.to_object());
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| {
            let text = manifest[field].as_str().map(str::to_owned);
            text.ok_or_else(|| Fault::invalid_spec(format!("spec.resource.manifest.{field}: is missing")))
        });
        Ok(Self { api_version: api_version?, kind: kind?, work: work.clone() })
    }

    /// Parsed at each call: as text it takes a fraction of the memory.
    pub fn manifest(&self) -> Value {
        Value::Object(self.work.manifest.to_object())
    }

    pub(crate) fn kind_among(&self, allowed: &[AllowedKind]) -> Result<ApiResource, Fault> {
        let Self { api_version, kind, .. } = self;
        let mut kinds = allowed.iter().map(AllowedKind::to_resource);
        kinds.find(|it| it.api_version == *api_version && it.kind == *kind).ok_or_else(|| {
            Fault::invalid_spec(format!(
                "spec.resource.manifest.kind: is not allowed; an administrator can add \
                 {{apiVersion: {api_version}, kind: {kind}}} to the chart's value allowedKinds"
            ))
        })
    }

    /// The object to create. Its expressions are tried first, so a bad one creates nothing.
    pub(crate) fn build(&self) -> Result<Value, Fault> {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        let rules = Rules::of(&self.work, group, &self.kind).ok_or_else(|| {
            Fault::invalid_spec(format!(
                "spec.resource.succeededWhen: is needed, since no rule is built in for {}",
                self.kind
            ))
        })?;
        rules.judge(&json!({})).map_err(Fault::invalid_spec)?;
        let mut object = self.manifest();
        let metadata = &object["metadata"];
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("resource.taskaction.flyte.org/"));
        annotations.insert(RULES_ANNOTATION.to_owned(), json!(rules).to_string().into());
        object["metadata"] = json!({"labels": metadata["labels"], "annotations": annotations});
        Ok(object)
    }
}
