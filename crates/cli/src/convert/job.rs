//! Translates a Job, and says what has no equivalent or changes its meaning.

use std::{collections::BTreeSet, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use taskaction_api::duration;

/// A field of the Job, and what there is to say about it.
type Remark = (String, String);

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: String,
    values: Vec<i32>,
}

const TRANSLATED: [&str; 12] = [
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

pub fn to_action(job: &Value) -> Result<(Value, Vec<Remark>), Remark> {
    let Job { spec } = Job::deserialize(job).map_err(|error| ("spec".to_owned(), error.to_string()))?;
    let mut remarks = Vec::new();
    let mut template = spec.template.clone();
    if !template
        .get("spec")
        .is_some_and(|pod| pod["containers"].is_array())
    {
        return Err((
            "spec.template.spec.containers".to_owned(),
            "is missing".to_owned(),
        ));
    }
    if let Some(metadata) = template.remove("metadata") {
        template.extend(
            Some(own_metadata(&metadata, &[]))
                .filter(|it| !it.is_empty())
                .map(|it| ("metadata".to_owned(), it.into())),
        );
    }
    let is_single = spec.parallelism.unwrap_or(1) == 1
        && spec.completions.unwrap_or(1) == 1
        && spec.completion_mode.as_deref() != Some("Indexed");
    let mut fields = if is_single {
        as_template(job, &spec, template, &mut remarks)
    } else {
        as_resource(job, template, &mut remarks)
    };
    fields["ttlSecondsAfterFinished"] = json!(spec.ttl_seconds_after_finished);
    fields["suspend"] = json!(spec.suspend.filter(|suspend| *suspend));
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let metadata = own_metadata(&job["metadata"], &["name", "generateName", "namespace"]);
    if spec.suspend == Some(true) && job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].is_string() {
        fields.as_object_mut().map(|fields| fields.remove("suspend"));
        remarks.push(remark(
            "spec.suspend",
            "left out: Kueue holds the workload by itself, and would not resume the action",
        ));
    }
    Ok((
        json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": metadata, "spec": fields}),
        remarks,
    ))
}

fn as_template(job: &Value, spec: &Spec, template: Map<String, Value>, remarks: &mut Vec<Remark>) -> Value {
    let mut template = Value::Object(template);
    let pod = &mut template["spec"];
    if pod
        .as_object_mut()
        .and_then(|pod| pod.remove("restartPolicy"))
        .is_some_and(|policy| policy != "Never")
    {
        remarks.push(remark(
            "spec.template.spec.restartPolicy",
            "each retry gets a new Pod, so an emptyDir starts empty",
        ));
    }
    if pod["containers"]
        .as_array()
        .is_some_and(|containers| containers.len() > 1)
    {
        let meaning = "the first decides the outcome, and the others are then stopped; spec.primaryContainer names another";
        remarks.push(remark("spec.template.spec.containers", meaning));
    }
    let retries = spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let origin = if spec.backoff_limit.is_some() {
        "becomes"
    } else {
        "a Job's default becomes"
    };
    remarks.push(remark(
        "spec.backoffLimit",
        &format!("{origin} retries: {retries}, which evictions and outages do not spend"),
    ));
    let deadline = spec
        .active_deadline_seconds
        .map(|seconds| duration::format(Duration::from_secs(seconds)));
    if deadline.is_some() {
        remarks.push(remark(
            "spec.activeDeadlineSeconds",
            "becomes deadline, which also runs while the action is suspended or queued",
        ));
    }
    let others = job["spec"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| !TRANSLATED.contains(&name.as_str()) && !value.is_null());
    remarks.extend(
        others.map(|(name, _)| remark(&format!("spec.{name}"), "has no equivalent, and is left out")),
    );
    let rules = spec
        .pod_failure_policy
        .as_ref()
        .map(|policy| exit_code_rules(&policy.rules, &pod["containers"][0]["name"], remarks));
    json!({"retries": retries, "deadline": deadline, "onExitCodes": rules.filter(|rules| !rules.is_empty()), "template": template})
}

/// A Job of several Pods stays a Job, which the action runs.
fn as_resource(job: &Value, template: Map<String, Value>, remarks: &mut Vec<Remark>) -> Value {
    let mut spec = job["spec"].as_object().cloned().unwrap_or_default();
    // The action takes these over. A Job that deleted itself would count as lost.
    spec.retain(|name, _| {
        !["selector", "manualSelector", "ttlSecondsAfterFinished", "suspend"].contains(&name.as_str())
    });
    spec.insert("template".to_owned(), template.into());
    remarks.push(remark(
        "spec",
        "a Job of several Pods stays a Job, under spec.resource, and keeps its own backoffLimit",
    ));
    json!({"resource": {"manifest": {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}}})
}

fn exit_code_rules(rules: &[Rule], primary: &Value, remarks: &mut Vec<Remark>) -> Vec<Value> {
    let mut translated = Vec::new();
    let mut undecided = (1..=255).collect::<BTreeSet<i32>>();
    for (
        index,
        Rule {
            action,
            on_exit_codes,
        },
    ) in rules.iter().enumerate()
    {
        let mut left_out = |why| remarks.push(remark(&format!("spec.podFailurePolicy.rules[{index}]"), why));
        let Some(codes) = on_exit_codes else {
            left_out(
                "is left out: a disruption never spends a retry, and no other condition of a Pod can be matched",
            );
            continue;
        };
        if codes.container_name.as_ref().is_some_and(|name| primary != name) {
            left_out("is left out: onExitCodes cannot name a container");
            continue;
        }
        let values: Vec<_> = undecided
            .extract_if(.., |code| codes.values.contains(code) == (codes.operator == "In"))
            .collect();
        match action.as_str() {
            // To count is the default. Its codes are only kept from later rules.
            _ if values.is_empty() || action == "Count" => {}
            "FailJob" => translated.push(json!({"values": values, "action": "Fail"})),
            "Ignore" => {
                left_out("Ignore is bounded by the operator's --max-relaunches");
                translated.push(json!({"values": values, "action": "Ignore"}));
            }
            _ => left_out("has no equivalent, and is left out"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_a_job_is_translated_or_remarked_on() {
        let rule = |action, operator, values: &[i32]| json!({"action": action, "onExitCodes": {"operator": operator, "values": values}});
        let rules = [
            rule("Count", "In", &[1]),
            rule("Ignore", "In", &[1, 75]),
            rule("FailJob", "NotIn", &(3..=255).collect::<Vec<_>>()),
        ];
        let codes = json!([{"values": [75], "action": "Ignore"}, {"values": [2], "action": "Fail"}]);
        for (field, value, pointer, expected, says) in [
            (
                "backoffLimit",
                Value::Null,
                "/retries",
                json!(6),
                "a Job's default",
            ),
            ("backoffLimit", json!(0), "/retries", json!(0), "evictions"),
            (
                "activeDeadlineSeconds",
                json!(90),
                "/deadline",
                json!("1m30s"),
                "suspended",
            ),
            (
                "podFailurePolicy",
                json!({"rules": rules}),
                "/onExitCodes",
                codes,
                "--max-relaunches",
            ),
            (
                "managedBy",
                json!("x"),
                "/template",
                json!({"spec": {"containers": [{"name": "a"}]}}),
                "no equivalent",
            ),
            (
                "completions",
                json!(3),
                "/resource/manifest/spec/completions",
                json!(3),
                "stays a Job",
            ),
        ] {
            let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a"}]});
            let template =
                json!({"metadata": {"creationTimestamp": null, "labels": {"job-name": "a"}}, "spec": pod});
            let (action, remarks) = to_action(
                &json!({"metadata": {"name": "a", "uid": "u"}, "spec": {"template": template, field: value}}),
            )
            .unwrap();
            assert_eq!(
                (action["spec"].pointer(pointer), &action["metadata"]),
                (Some(&expected), &json!({"name": "a"})),
                "{field}"
            );
            assert!(
                remarks.iter().any(|(_, remark)| remark.contains(says)),
                "{field}: {remarks:?}"
            );
        }
    }
}
