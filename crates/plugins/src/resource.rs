//! The work of `spec.resource`: any namespaced object, whose state is given by CEL expressions.

mod allowed;
mod budget;
mod evaluator;
mod expression;
pub(crate) mod pod_templates;
mod rules;
mod view;

use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_api::ResourceWork;
use taskaction_lifecycle::{Fault, fingerprint};

pub use self::allowed::AllowedKind;
use self::evaluator::Evaluation;
pub(crate) use self::{
    rules::{Progress, Rules},
    view::{ObjectView, RULES_ANNOTATION, STOPPING_ANNOTATION},
};
use crate::{kind::WorkloadKind, kinds, ownership::Claim};

/// The longest name of such a workload. Controllers add suffixes to it for their Pods, and a JobSet
/// leaves the least room among the kinds that we know.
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

    /// The manifest is parsed at each call, because as text it takes a fraction of the memory.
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

    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    fn workload_kind(&self) -> &'static dyn WorkloadKind {
        kinds::find(self.group(), &self.kind)
    }

    /// Says which of the manifest's name and namespace are replaced.
    pub(crate) fn ignored_metadata(&self) -> impl Iterator<Item = String> {
        let manifest = self.manifest();
        [
            ("name", "it is named after its action"),
            ("generateName", "it is named after its action"),
            ("namespace", "its action and target decide where it runs"),
        ]
        .into_iter()
        .filter_map(move |(field, why)| {
            Some(format!("the manifest's own {field} \"{}\": {why}", manifest["metadata"][field].as_str()?))
        })
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        fingerprint(&json!(self.work).to_string())
    }

    /// Labels the Pod templates in `object`, which already has its owner, so that we see its Pods.
    pub(crate) fn label_pods(&self, object: &mut Value, claim: Claim<'_>) {
        let mut are_labelled = false;
        for pointer in self.workload_kind().pod_metadata(object) {
            // `declare_members` labels the object's own metadata.
            are_labelled |= pointer == "/metadata"
                || pod_templates::object_at(object, &pointer)
                    .map(|metadata| claim.label_members(metadata))
                    .is_some();
        }
        pod_templates::pod_specs(object).into_iter().for_each(pod_templates::report_logs_on_error);
        claim.declare_members(object, are_labelled);
    }

    /// The object to create. Its expressions are evaluated first, so that a bad one creates nothing.
    pub(crate) async fn build(&self, namespace: &str) -> Result<Value, Fault> {
        let rules = Rules::of(&self.work, self.workload_kind().rules()).ok_or_else(|| {
            Fault::invalid_spec(format!(
                "spec.resource.succeededWhen: is needed, since no rule is built in for {}",
                self.kind
            ))
        })?;
        if self.workload_kind().rules().as_ref() != Some(&rules)
            && let Some((Err(why), _)) =
                Evaluation::start(namespace, rules.clone(), "{}".to_owned(), || {}).finished().await
        {
            return Err(Fault::invalid_spec(why));
        }
        let mut object = self.manifest();
        let metadata = &object["metadata"];
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("resource.taskaction.flyte.org/"));
        annotations.insert(RULES_ANNOTATION.to_owned(), json!(rules).to_string().into());
        object["metadata"] = json!({"labels": metadata["labels"], "annotations": annotations});
        Ok(object)
    }
}
