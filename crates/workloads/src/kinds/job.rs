//! Kubernetes' own Job.

use serde_json::{Value, json};
use taskaction_lifecycle::members::{Blame, Needs, Reading, SuccessBasis, SuccessRule, Tally};

use crate::{
    cel::Rules,
    kind::{Kind, UNKNOWN, condition, keeps_failed_pods, resumed_at},
};

pub static KIND: Kind = Kind {
    group: "batch",
    names: &["Job"],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.conditions.exists(c, c.type in ['Complete'] && c.status == 'True')",
        "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
        // `active` is of no use here, because it also counts Pods that cannot start.
        "self.status.ready > 0 || self.status.succeeded > 0 || self.status.failed > 0",
    )),
    // Before Kubernetes 1.31 a Job is `Failed` while its Pods are still terminating.
    live_pods: |job| {
        Some(
            ["active", "terminating"]
                .iter()
                .filter_map(|it| job["status"][it].as_i64())
                .sum(),
        )
    },
    reading,
    prepare,
    // The Job controller deletes the Pods that are running. Those that have finished keep their logs.
    stops_by_deadline: true,
    ..UNKNOWN
};

fn reading(job: &Value) -> Reading {
    let reason = ["Failed", "FailureTarget"]
        .into_iter()
        .find_map(|kind| condition(job, kind, "True")["reason"].as_str());
    Reading {
        runs_with_its_pods: true,
        keeps_its_pods: true,
        resumed_at: resumed_at(job),
        blame: match reason {
            Some("DeadlineExceeded") => Blame::Itself,
            Some(_) if keeps_failed_pods(job) => Blame::FailedPod,
            _ => Blame::Unknown,
        },
        success: SuccessBasis::Counts(Box::new(tally(job))),
        needs: if has_peers(job) {
            Needs::EveryPod
        } else {
            Needs::AnyPod
        },
    }
}

/// An Indexed Job whose Pods all run at once, and have DNS names by which to find each other.
fn has_peers(job: &Value) -> bool {
    let spec = &job["spec"];
    spec["completionMode"] == "Indexed"
        && spec["template"]["spec"]["subdomain"].is_string()
        && spec["parallelism"].as_u64() >= spec["completions"].as_u64()
}

fn tally(job: &Value) -> Tally {
    let (spec, status) = (&job["spec"], &job["status"]);
    let count = |field: &str| {
        status[field]
            .as_u64()
            .and_then(|count| count.try_into().ok())
            .unwrap_or(0)
    };
    let rules = |policy: &str| spec[policy]["rules"].as_array().into_iter().flatten();
    let success_rule = |rule: &Value| SuccessRule {
        indexes: rule["succeededIndexes"]
            .as_str()
            .and_then(|text| text.parse().ok()),
        count: rule["succeededCount"].as_u64(),
    };
    let is_ignored = |code: &i32| {
        let matches = |rule: &&Value| {
            let values = rule["onExitCodes"]["values"].as_array();
            values.is_some_and(|values| {
                values.contains(&json!(code)) == (rule["onExitCodes"]["operator"] == "In")
            })
        };
        rules("podFailurePolicy")
            .find(matches)
            .is_some_and(|rule| rule["action"] == "Ignore")
    };
    Tally {
        succeeded: count("succeeded"),
        failed: count("failed"),
        is_sharded: is_sharded(job),
        awaits_deleted_pods: spec["podReplacementPolicy"] == "Failed" || spec["podFailurePolicy"].is_object(),
        completed: (spec["completionMode"] == "Indexed").then(|| {
            status["completedIndexes"]
                .as_str()
                .and_then(|text| text.parse().ok())
                .unwrap_or_default()
        }),
        success_rules: rules("successPolicy").map(success_rule).collect(),
        ignored_exit_codes: (1..=255).filter(is_ignored).collect(),
    }
}

fn is_sharded(job: &Value) -> bool {
    job["spec"]["completions"].as_u64() > Some(1)
}

/// One eviction would end a Job that allows no failure, and no new Job can skip the shards that had finished. So such
/// a Job is told to replace a disrupted Pod itself, unless it has rules of its own about that.
fn prepare(job: &mut Value) {
    let spec = &job["spec"];
    let allows_no_failure = spec["backoffLimit"] == 0 || spec["backoffLimitPerIndex"] == 0;
    let has_own_rules =
        !spec["podFailurePolicy"].is_null() || spec["podReplacementPolicy"] == "TerminatingOrFailed";
    if is_sharded(job) && allows_no_failure && !has_own_rules && keeps_failed_pods(job) {
        let rule =
            json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
        job["spec"]["podFailurePolicy"] = json!({"rules": [rule]});
    }
}
