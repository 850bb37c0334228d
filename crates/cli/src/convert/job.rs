//! Translates a Job into an action with the same meaning.

use std::{collections::BTreeSet, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use taskaction_api::{
    MOST_PARALLEL, MOST_PODS, duration,
    pod_templates::{add_variables, pod_specs},
};
use taskaction_items::INDEX_VARIABLE;

use crate::manifests;

/// A field of the Job, and what there is to say about it.
pub type Remark = (String, String);

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
const JOB_NAME_LABELS: [&str; 2] = ["batch.kubernetes.io/job-name", "job-name"];
const KUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// What the API server and the Job controller add to a Job, and `kubectl get` prints.
const ADDED_BY_THE_CLUSTER: [&str; 6] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-tracking",
    "kubectl.kubernetes.io/last-applied-configuration",
];

#[derive(Deserialize)]
pub struct Job {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    template: Map<String, Value>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    completion_mode: Option<String>,
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    max_failed_indexes: Option<u32>,
    active_deadline_seconds: Option<u64>,
    ttl_seconds_after_finished: Option<u32>,
    suspend: Option<bool>,
    pod_failure_policy: Option<FailurePolicy>,
}

#[derive(Deserialize)]
struct FailurePolicy {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
    #[serde(default)]
    on_pod_conditions: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: String,
    values: Vec<i32>,
}

/// An action with a `template` can say what these do.
const TRANSLATED: [&str; 14] = [
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "template",
    "parallelism",
    "completions",
    "completionMode",
    "backoffLimit",
    "activeDeadlineSeconds",
    "ttlSecondsAfterFinished",
    "suspend",
    "podFailurePolicy",
    "selector",
    "manualSelector",
    "podReplacementPolicy",
];

/// What a `template` cannot say stays a Job, which the action runs. What that cannot do either is refused.
pub fn to_action(job: &Value) -> Result<(Value, Vec<Remark>), Remark> {
    let Job { spec } = Job::deserialize(job).map_err(|error| ("spec".to_owned(), error.to_string()))?;
    let mut remarks = Vec::new();
    // With a selector of its own, a Job gives its Pods no labels.
    let has_own_selector = job["spec"]["manualSelector"] == true;
    let name = job["metadata"]["name"].as_str().filter(|_| !has_own_selector);
    let mut template = Value::Object(spec.template.clone());
    let mut pod_metadata = Value::Object(own_metadata(&template["metadata"], &[]));
    super::refusals::check(job, name.is_some())?;
    if has_own_selector {
        pod_metadata["labels"] = template["metadata"]["labels"].clone();
    }
    // Variables, Services and policies may all go by these.
    for (label, name) in JOB_NAME_LABELS.into_iter().zip(name.into_iter().cycle()) {
        pod_metadata["labels"][label] = name.into();
    }
    template["metadata"] = pod_metadata;

    let is_queued = job["metadata"]["labels"][KUEUE_LABEL].is_string();
    let mut fields = match why_it_stays_a_job(job, &spec, is_queued) {
        None => as_template(&spec, template, &mut remarks),
        Some((field, why)) => {
            remarks.push((
                field,
                format!("{why}, so it stays a Job, under spec.resource, and keeps its own backoffLimit"),
            ));
            as_resource(job, template, name)
        }
    };
    fields["ttlSecondsAfterFinished"] = json!(spec.ttl_seconds_after_finished);
    fields["suspend"] = json!(spec.suspend.filter(|suspend| *suspend && !is_queued));
    if spec.suspend == Some(true) && is_queued {
        remarks.push(remark(
            "spec.suspend",
            "left out: Kueue suspends the Job by itself, and would not resume the action",
        ));
    }
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let metadata = own_metadata(&job["metadata"], &["name", "generateName", "namespace"]);
    Ok((
        json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": metadata, "spec": fields}),
        remarks,
    ))
}

fn why_it_stays_a_job(job: &Value, spec: &Spec, is_queued: bool) -> Option<Remark> {
    let mut fields = job["spec"].as_object().into_iter().flatten();
    let is_other = |(name, value): &(&String, &Value)| {
        !TRANSLATED.contains(&name.as_str()) && !value.is_null() && **value != "kubernetes.io/job-controller"
    };
    if let Some((name, _)) = fields.find(is_other) {
        return Some(remark(&format!("spec.{name}"), "has no equivalent in an action"));
    }
    let pod = &job["spec"]["template"]["spec"];
    let list = |field: &str| pod[field].as_array().map_or(&[][..], Vec::as_slice);
    let has_scratch = list("volumes")
        .iter()
        .any(|it| !it["emptyDir"].is_null() || !it["ephemeral"].is_null());
    let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let only_container = (list("containers").len() == 1).then(|| &pod["containers"][0]["name"]);
    let is_array = spec.backoff_limit_per_index.is_some();
    let is_translatable = |rule: &Rule| match &rule.on_exit_codes {
        Some(codes) => {
            let is_for_all = codes.container_name.as_ref().is_none_or(|name| {
                only_container.is_some_and(|only| only == name) && list("initContainers").is_empty()
            });
            only_container.is_some()
                && is_for_all
                && [if is_array { "FailIndex" } else { "FailJob" }, "Ignore", "Count"]
                    .contains(&rule.action.as_str())
        }
        // That is what an action does anyway.
        None => {
            rule.action == "Ignore"
                && rule
                    .on_pod_conditions
                    .iter()
                    .all(|it| it["type"] == "DisruptionTarget")
        }
    };
    let reasons = [
        (
            !is_array
                && (spec.parallelism.unwrap_or(1) != 1
                    || spec.completions.unwrap_or(1) != 1
                    || spec.completion_mode.as_deref() == Some("Indexed")),
            "spec",
            "it is neither a Job of one plain Pod nor one whose shards are independent, by backoffLimitPerIndex",
        ),
        (
            is_array && !fits_an_array(spec),
            "spec",
            "an array cannot have its completions, its parallelism, or a backoffLimit for the whole",
        ),
        (
            is_array
                && ["job-completion-index", "job-index-"]
                    .iter()
                    .any(|name| pod.to_string().contains(name)),
            "spec.template.spec",
            "it uses a label or an annotation that only a Job's Pods get",
        ),
        (
            is_queued,
            "metadata.labels",
            "Kueue may not be set up to queue plain Pods",
        ),
        (
            spec.suspend == Some(true) && spec.active_deadline_seconds.is_some(),
            "spec.activeDeadlineSeconds",
            "an action's deadline would run while it is suspended",
        ),
        (
            pod["restartPolicy"] == "OnFailure"
                && (has_scratch || list("containers").len() + list("initContainers").len() > 1),
            "spec.template.spec.restartPolicy",
            "a retry in a new Pod would lose what its volumes and its other containers have done",
        ),
        (
            list("containers")
                .iter()
                .any(|it| !it["restartPolicy"].is_null() && it["restartPolicy"] != "Never"),
            "spec.template.spec.containers",
            "a container has a restartPolicy of its own",
        ),
        (
            !rules.into_iter().all(is_translatable),
            "spec.podFailurePolicy",
            "onExitCodes cannot say what its rules do",
        ),
    ];
    reasons
        .into_iter()
        .find(|(applies, ..)| *applies)
        .map(|(_, field, why)| remark(field, why))
}

fn fits_an_array(spec: &Spec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed")
        && spec.completions.is_some_and(|count| (1..=MOST_PODS).contains(&count))
        && (1..=MOST_PARALLEL).contains(&spec.parallelism.unwrap_or(1))
        // With backoffLimitPerIndex, the API server sets it to the greatest number that it can hold.
        && spec.backoff_limit.is_none_or(|limit| limit == i32::MAX.unsigned_abs())
}

fn as_array(spec: &Spec, template: &mut Value, remarks: &mut Vec<Remark>) -> Value {
    for pod in pod_specs(template) {
        add_variables(pod, &[("JOB_COMPLETION_INDEX", format!("$({INDEX_VARIABLE})"))]);
    }
    remarks.push(remark("spec.completions", "becomes an array, whose Pods have JOB_COMPLETION_INDEX but not the index at the end of their host names"));
    let mut array = json!({"count": spec.completions, "parallelism": spec.parallelism.unwrap_or(1)});
    if let Some(limit) = spec.max_failed_indexes {
        array["maxFailures"] = limit.into();
    }
    array
}

fn as_template(spec: &Spec, mut template: Value, remarks: &mut Vec<Remark>) -> Value {
    let restart_policy = template["spec"]
        .as_object_mut()
        .and_then(|pod| pod.remove("restartPolicy"));
    if restart_policy.is_some_and(|policy| policy != "Never") {
        remarks.push(remark(
            "spec.template.spec.restartPolicy",
            "each retry gets a new Pod",
        ));
    }
    let array = spec
        .backoff_limit_per_index
        .map(|_| as_array(spec, &mut template, remarks));
    let limit = spec.backoff_limit_per_index.or(spec.backoff_limit);
    let retries = limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let origin = if limit.is_some() {
        "becomes"
    } else {
        "a Job's default becomes"
    };
    remarks.push(remark(
        if array.is_some() {
            "spec.backoffLimitPerIndex"
        } else {
            "spec.backoffLimit"
        },
        &format!("{origin} retries: {retries}, which evictions and outages do not spend"),
    ));
    let deadline = spec
        .active_deadline_seconds
        .map(|seconds| duration::format(Duration::from_secs(seconds)));
    let rules = spec
        .pod_failure_policy
        .as_ref()
        .map(|policy| exit_code_rules(&policy.rules, remarks));
    json!({"array": array, "retries": retries, "deadline": deadline, "onExitCodes": rules.filter(|rules| !rules.is_empty()), "template": template})
}

fn as_resource(job: &Value, template: Value, name: Option<&str>) -> Value {
    let mut spec = job["spec"].as_object().cloned().unwrap_or_default();
    // The action takes these over. A Job that deleted itself would count as lost.
    spec.retain(|field, _| !["ttlSecondsAfterFinished", "suspend"].contains(&field.as_str()));
    if job["spec"]["manualSelector"] != true {
        spec.remove("selector");
    }
    // Otherwise the API server would insist that the label has the new Job's name.
    if let Some(name) = name {
        spec.insert("manualSelector".to_owned(), true.into());
        spec.insert(
            "selector".to_owned(),
            json!({"matchLabels": {JOB_NAME_LABELS[0]: name}}),
        );
    }
    spec.insert("template".to_owned(), template);
    // Controllers and webhooks read these on the Job. A deployment tool would prune a Job that it took for its own.
    let mut metadata = own_metadata(&job["metadata"], &[]);
    for entries in metadata.values_mut().filter_map(Value::as_object_mut) {
        entries.retain(|key, _| !manifests::is_for_tracking(key));
    }
    json!({"resource": {"manifest": {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}}})
}

fn exit_code_rules(rules: &[Rule], remarks: &mut Vec<Remark>) -> Vec<Value> {
    let mut translated = Vec::new();
    let mut undecided = (1..=255).collect::<BTreeSet<i32>>();
    for (index, rule) in rules.iter().enumerate() {
        let Some(codes) = &rule.on_exit_codes else {
            continue;
        };
        let matches = |code: &i32| codes.values.contains(code) == (codes.operator == "In");
        let values: Vec<_> = undecided.extract_if(.., matches).collect();
        match rule.action.as_str() {
            _ if values.is_empty() => {}
            "FailJob" | "FailIndex" => translated.push(json!({"values": values, "action": "Fail"})),
            "Ignore" => {
                let field = format!("spec.podFailurePolicy.rules[{index}]");
                remarks.push(remark(&field, "Ignore is bounded by spec.maxRelaunches"));
                translated.push(json!({"values": values, "action": "Ignore"}));
            }
            // To count is the default. Its codes are only kept from later rules.
            _ => {}
        }
    }
    translated
}

/// `fields` of the metadata, with its labels and annotations.
fn own_metadata(metadata: &Value, fields: &[&str]) -> Map<String, Value> {
    let mut own = metadata.as_object().cloned().unwrap_or_default();
    own.retain(|name, value| match value {
        Value::Object(entries) if name == "labels" || name == "annotations" => {
            entries.retain(|key, _| !ADDED_BY_THE_CLUSTER.contains(&key.as_str()));
            !entries.is_empty()
        }
        _ => fields.contains(&name.as_str()) && !value.is_null(),
    });
    own
}

fn remark(field: &str, text: &str) -> Remark {
    (field.to_owned(), text.to_owned())
}
