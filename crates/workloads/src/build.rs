//! Builds the object that is created for a run.

use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_api::pod_templates;
use taskaction_lifecycle::{self as lifecycle, Fault};
use taskaction_plugin::{Purpose, Resource, Work};

use crate::{
    AllowedKind,
    cel::{Evaluation, Rules},
    kinds,
    ownership::{Claim, RULES_ANNOTATION},
    pod,
};

/// The kind of the work's object, if the administrator allows it.
pub fn kind_of(work: &Work, allowed: &[AllowedKind]) -> Result<ApiResource, Fault> {
    let Work::Resource(resource) = work else {
        return Ok(pod::kind());
    };
    let Resource {
        api_version,
        kind,
        generated,
        ..
    } = resource.as_ref();
    let mut kinds = allowed.iter().map(AllowedKind::to_resource);
    kinds
        .find(|it| it.api_version == *api_version && it.kind == *kind)
        .ok_or_else(|| match generated {
            Some((_, remedy)) => Fault::plugin_not_found(remedy),
            None => Fault::invalid_spec(format!(
                "spec.resource.manifest.kind: is not allowed; an administrator can add \
             {{apiVersion: {api_version}, kind: {kind}}} to the chart's value allowedKinds"
            )),
        })
}

/// See [`taskaction_plugin::Source::fingerprint`].
pub fn fingerprint(work: &Work) -> Option<u64> {
    match work {
        Work::Pod(source) => source.fingerprint(),
        Work::Resource(it) if it.generated.is_none() => {
            Some(lifecycle::fingerprint(&json!(it.spec).to_string()))
        }
        _ => None,
    }
}

/// The object with its owner. That of a [`Work::Resource`] still needs [`label_pods`].
pub async fn object(work: &Work, claim: Claim<'_>, purpose: Purpose<'_>) -> Result<Value, Fault> {
    let Claim { action, run, .. } = claim;
    let mut object = match work {
        Work::Pod(source) => source.build(run, purpose).await?,
        Work::Resource(resource) => {
            let manifest = match &resource.generated {
                Some((source, _)) => source.build(run, purpose).await?,
                None => resource.manifest(),
            };
            with_rules(resource, &action.namespace, manifest).await?
        }
        _ => return Err(Fault::invalid_spec("this work is not a Kubernetes object")),
    };
    if let Some(batch) = action.batch().filter(|_| matches!(work, Work::Pod(_))) {
        pod::runner::install(&mut object, batch, claim)?;
    }
    pod::memory::raise(&mut object, &run.raised_memory);
    pod::placement::avoid_nodes(&mut object, &run.nodes_to_avoid);
    let mut variables = vec![
        ("TASKACTION_NAME", action.name.clone()),
        ("TASKACTION_ATTEMPT", run.attempt.to_string()),
    ];
    variables.extend(run.span.map(|span| ("TRACEPARENT", span.to_string())));
    for spec in pod_templates::pod_specs(&mut object) {
        pod_templates::add_variables(spec, &variables);
        pod::runner::fill_in_its_image(spec, claim)?;
    }
    claim.set_owner(&mut object, fingerprint(work))?;
    match work {
        Work::Resource(resource) => (kinds::find(resource.group(), &resource.kind).prepare)(&mut object),
        _ => protect(&mut object, "/metadata", claim),
    }
    Ok(object)
}

/// Labels the Pod templates in `object`, which already has its owner, so that we see its Pods.
pub fn label_pods(resource: &Resource, object: &mut Value, claim: Claim<'_>) {
    let mut are_labelled = false;
    for pointer in (kinds::find(resource.group(), &resource.kind).pod_metadata)(object) {
        // `declare_members` labels the object's own metadata.
        are_labelled |= pointer == "/metadata"
            || pod_templates::object_at(object, &pointer)
                .map(|metadata| claim.label_members(metadata))
                .is_some();
        protect(object, &pointer, claim);
    }
    claim.declare_members(object, are_labelled);
}

/// A long task would start over each time that an autoscaler consolidates its node.
fn protect(object: &mut Value, pod_metadata: &str, claim: Claim<'_>) {
    if let Some(metadata) =
        pod_templates::object_at(object, pod_metadata).filter(|_| !claim.action.is_interruptible)
    {
        pod::placement::ask_not_to_be_disrupted(metadata);
    }
}

/// The expressions are evaluated first, so that a bad one creates nothing.
async fn with_rules(resource: &Resource, namespace: &str, mut object: Value) -> Result<Value, Fault> {
    let built_in = kinds::find(resource.group(), &resource.kind).rules.clone();
    let rules = Rules::of(&resource.spec, built_in.clone()).ok_or_else(|| {
        let kind = &resource.kind;
        Fault::invalid_spec(format!(
            "spec.resource.succeededWhen: is needed, since no rule is built in for {kind}"
        ))
    })?;
    if built_in.as_ref() != Some(&rules)
        && let Some((Err(why), _)) = Evaluation::start(namespace, rules.clone(), "{}".to_owned(), || {})
            .finished()
            .await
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

/// A Pod from each Pod template below `pointer` in a workload, roughly as its controller will create it.
pub fn member_pods(workload: &Value, pointer: &str) -> Vec<Value> {
    let metadata = &workload["metadata"];
    let pod = |template: &Value| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "generateName": format!("{}-", metadata["name"].as_str().unwrap_or_default()),
                "namespace": metadata["namespace"],
                "labels": template["metadata"]["labels"],
                "annotations": template["metadata"]["annotations"],
            },
            "spec": template["spec"],
        })
    };
    pod_templates::holders(workload.pointer(pointer).unwrap_or(&Value::Null))
        .into_iter()
        .map(pod)
        .collect()
}
