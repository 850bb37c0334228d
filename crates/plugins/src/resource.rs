//! The work of `spec.resource`: any namespaced object, whose state is given by CEL expressions.

mod allowed;
mod budget;
mod evaluator;
mod expression;
pub(crate) mod pod_templates;
mod rules;
mod view;

use std::{panic::AssertUnwindSafe, sync::Arc};

use async_trait::async_trait;
use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_api::{RawJson, ResourceWork};
use taskaction_lifecycle::{Cause, Fault, Run, Verdict, code, fingerprint};

pub use self::allowed::AllowedKind;
use self::evaluator::Evaluation;
pub(crate) use self::{
    rules::{RuleMatch, Rules},
    view::{ObjectView, RULES_ANNOTATION, STOPPING_ANNOTATION},
};
use crate::{LaunchContext, kind::WorkloadKind, kinds, ownership::Claim};

/// The longest name of such a workload. Controllers add suffixes to it for their Pods, and a JobSet
/// leaves the least room among the kinds that we know.
pub const NAME_LIMIT: usize = 41;

/// The work of `spec.resource`.
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    work: ResourceWork,
    /// If the manifest is built for each run: by whom, and what to do if its kind is not allowed.
    /// The wrapper keeps this type `UnwindSafe`, as it was released.
    source: Option<(AssertUnwindSafe<Arc<dyn ManifestSource>>, String)>,
}

/// Builds the object for each run, for a kind that has built-in rules.
#[async_trait]
pub trait ManifestSource: Send + Sync {
    async fn manifest(&self, run: &Run, kind: &ApiResource, context: &LaunchContext) -> Result<Value, Fault>;

    /// See [`crate::pod::PodSource::preview`].
    async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault>;
}

impl Resource {
    pub fn new(work: &ResourceWork) -> Result<Self, Fault> {
        let manifest = Value::Object(work.manifest.to_object());
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| {
            let text = manifest[field].as_str().map(str::to_owned);
            text.ok_or_else(|| Fault::invalid_spec(format!("spec.resource.manifest.{field}: is missing")))
        });
        Ok(Self { api_version: api_version?, kind: kind?, work: work.clone(), source: None })
    }

    /// `remedy` says what to do if the administrator has not allowed the kind.
    pub fn generated(api_version: &str, kind: &str, source: Arc<dyn ManifestSource>, remedy: String) -> Self {
        let work = ResourceWork {
            manifest: RawJson::empty(),
            succeeded_when: None,
            failed_when: None,
            running_when: None,
        };
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            work,
            source: Some((AssertUnwindSafe(source), remedy)),
        }
    }

    pub(crate) fn is_generated(&self) -> bool {
        self.source.is_some()
    }

    /// The manifest is parsed at each call, because as text it takes a fraction of the memory.
    pub fn manifest(&self) -> Value {
        Value::Object(self.work.manifest.to_object())
    }

    pub(crate) fn kind_among(&self, allowed: &[AllowedKind]) -> Result<ApiResource, Fault> {
        let Self { api_version, kind, .. } = self;
        let mut kinds = allowed.iter().map(AllowedKind::to_resource);
        kinds.find(|it| it.api_version == *api_version && it.kind == *kind).ok_or_else(|| {
            if let Some((_, remedy)) = &self.source {
                return Fault::new(Verdict::Invalid, Cause::Code(code::PLUGIN_NOT_FOUND), remedy);
            }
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
    fn ignored_metadata(&self) -> impl Iterator<Item = String> {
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

    pub(crate) fn fingerprint(&self) -> Option<u64> {
        self.source.is_none().then(|| fingerprint(&json!(self.work).to_string()))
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

    /// The object to create for an action in `namespace`.
    pub(crate) async fn build(
        &self,
        namespace: &str,
        run: &Run,
        kind: &ApiResource,
        context: &LaunchContext,
    ) -> Result<Value, Fault> {
        let manifest = match &self.source {
            Some((source, _)) => source.manifest(run, kind, context).await?,
            None => self.manifest(),
        };
        self.with_rules(namespace, manifest).await
    }

    pub(crate) async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault> {
        skipped.extend(self.ignored_metadata());
        let manifest = match &self.source {
            Some((source, _)) => source.preview(run, context, skipped).await?,
            None => self.manifest(),
        };
        self.with_rules("", manifest).await
    }

    /// The expressions are evaluated first, so that a bad one creates nothing.
    async fn with_rules(&self, namespace: &str, mut object: Value) -> Result<Value, Fault> {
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
        let metadata = &object["metadata"];
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("resource.taskaction.flyte.org/"));
        annotations.insert(RULES_ANNOTATION.to_owned(), json!(rules).to_string().into());
        object["metadata"] = json!({"labels": metadata["labels"], "annotations": annotations});
        Ok(object)
    }
}
