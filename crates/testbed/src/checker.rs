//! Watches a namespace from the side, and tells whether the operator kept its promises there.
//!
//! It sees every kind of workload through its Pods: a Pod is its own workload, and a member Pod names
//! its workload in a label.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::Value;
use taskaction_api::{Concurrency, TaskAction, TaskActionStatus};
use tokio_util::task::AbortOnDropHandle;

use crate::{cluster::Cluster, node, wait::eventually};

/// These leave room for a few faults. A reconcile that loops exceeds them within a second.
const REQUESTS_PER_ACTION: usize = 25;
const REQUESTS_PER_WORKLOAD: usize = 10;
const WORKLOAD_LABEL: &str = "taskaction.flyte.org/workload";

#[derive(Debug, Default)]
pub struct Counts {
    pub actions: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub pods: usize,
    /// Workloads of any kind that a status tells of.
    pub recorded: usize,
    pub relaunches: usize,
    pub requests: usize,
    pub two_live_workloads: Vec<String>,
    /// Pods that made more actions of a concurrency key run than its limit.
    pub over_the_limit: Vec<String>,
    pub run_twice: Vec<String>,
    pub reopened: Vec<String>,
    pub finalizers_left: Vec<String>,
    /// Pods that can still run although their action has ended or is gone.
    pub outlived: Vec<String>,
}

struct SeenPod {
    workload: String,
    is_member: bool,
    is_live: bool,
}

#[derive(Default)]
struct Seen {
    /// By UID: the latest status, and whether the action has been deleted.
    actions: HashMap<String, (TaskActionStatus, bool)>,
    /// By the action's UID, and then by the Pod's.
    pods: HashMap<String, HashMap<String, SeenPod>>,
    two_live_workloads: Vec<String>,
    reopened: Vec<String>,
    /// By concurrency key: the highest limit that an action has had.
    limits: HashMap<String, usize>,
    /// By concurrency key: the UIDs of the actions with a Pod that can run.
    running: HashMap<String, HashSet<String>>,
    /// The key, how many of its actions ran, and the Pod that made it so many. It is judged at the end, since
    /// a Pod may be seen before its action.
    peaks: HashMap<String, (usize, String)>,
}

pub struct Checker {
    seen: Arc<Mutex<Seen>>,
    _task: AbortOnDropHandle<()>,
}

impl Checker {
    /// Follows the actions of one namespace, and their Pods in each of `places`.
    pub fn start(cluster: &Cluster, namespace: &str, places: &[(&Cluster, &str)]) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let actions = cluster.follow::<TaskAction>(namespace).boxed();
        let pods = places
            .iter()
            .map(|(cluster, namespace)| cluster.follow::<Pod>(namespace).boxed());
        let mut events = stream::select_all(pods.chain([actions]));
        let record = seen.clone();
        let task = tokio::spawn(async move {
            while let Some((object, deleted)) = events.next().await {
                if object["kind"] == "TaskAction" {
                    record.lock().action(&object, deleted);
                } else {
                    record.lock().pod(&object, deleted);
                }
            }
        });
        Self {
            seen,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn finished(&self) -> usize {
        self.seen
            .lock()
            .actions
            .values()
            .filter(|(status, _)| status.is_final())
            .count()
    }

    /// Waits for the operator to let go of what has ended, and fails if a promise was broken.
    pub async fn verify(&self, places: &[(&Cluster, &str)], requests: impl Fn() -> usize) -> Result<Counts> {
        let counts = eventually(async || {
            let mut pods = Vec::new();
            for (cluster, namespace) in places {
                let mut list = cluster
                    .get(&format!("/api/v1/namespaces/{namespace}/pods"))
                    .await?;
                pods.extend(serde_json::from_value::<Vec<Value>>(list["items"].take())?);
            }
            let counts = self.seen.lock().count(&pods, requests());
            let unsettled = [&counts.finalizers_left, &counts.run_twice, &counts.outlived];
            ensure!(unsettled.iter().all(|names| names.is_empty()), "{counts:#?}");
            Ok(counts)
        })
        .await?;
        ensure!(
            [
                &counts.two_live_workloads,
                &counts.over_the_limit,
                &counts.reopened
            ]
            .iter()
            .all(|it| it.is_empty()),
            "{counts:#?}"
        );
        let allowed =
            REQUESTS_PER_ACTION * counts.actions + REQUESTS_PER_WORKLOAD * counts.pods.max(counts.recorded);
        ensure!(
            counts.requests <= allowed,
            "more than {allowed} requests: {counts:#?}"
        );
        Ok(counts)
    }
}

impl Seen {
    fn action(&mut self, action: &Value, deleted: bool) {
        let status: TaskActionStatus = serde_json::from_value(action["status"].clone()).unwrap_or_default();
        let earlier = self
            .actions
            .insert(text(&action["metadata"]["uid"]), (status.clone(), deleted));
        let outcome = |status: &TaskActionStatus| {
            ["Progressing", "Succeeded", "Failed"].map(|kind| status.condition(kind).cloned())
        };
        if let Ok(Concurrency { key, limit }) = serde_json::from_value(action["spec"]["concurrency"].clone())
        {
            let highest = self.limits.entry(key).or_default();
            *highest = size(limit).max(*highest);
        }
        if earlier.is_some_and(|(earlier, _)| earlier.is_final() && outcome(&earlier) != outcome(&status)) {
            self.reopened.push(text(&action["metadata"]["name"]));
        }
    }

    fn pod(&mut self, pod: &Value, deleted: bool) {
        let Some(action) = action_uid(pod) else { return };
        let name = &pod["metadata"]["name"];
        let member_of = &pod["metadata"]["labels"][WORKLOAD_LABEL];
        let seen = SeenPod {
            workload: text(if member_of.is_string() { member_of } else { name }),
            is_member: member_of.is_string(),
            is_live: !deleted && can_run(pod),
        };
        let pods = self.pods.entry(action.clone()).or_default();
        pods.insert(text(&pod["metadata"]["uid"]), seen);
        let live = pods.iter().filter(|(_, pod)| pod.is_live);
        let workloads: HashSet<_> = live
            .map(|(uid, pod)| if pod.is_member { &pod.workload } else { uid })
            .collect();
        if workloads.len() > 1 {
            self.two_live_workloads.push(text(name));
        }
        if let Some(key) = pod["metadata"]["annotations"]["taskaction.flyte.org/concurrency"].as_str() {
            let running = self.running.entry(key.to_owned()).or_default();
            if workloads.is_empty() {
                running.remove(&action)
            } else {
                running.insert(action)
            };
            let peak = self.peaks.entry(key.to_owned()).or_default();
            if running.len() > peak.0 {
                *peak = (running.len(), text(name));
            }
        }
    }

    fn count(&self, pods_now: &[Value], requests: usize) -> Counts {
        let statuses = || self.actions.values().map(|(status, _)| status);
        let is_over = |uid: &String| {
            self.actions
                .get(uid)
                .is_none_or(|(status, deleted)| *deleted || status.is_final())
        };
        let is_held = |pod: &&Value| {
            pod["metadata"]["finalizers"]
                .to_string()
                .contains("taskaction.flyte.org")
        };
        let of_ended_actions = || {
            pods_now
                .iter()
                .filter(|pod| action_uid(pod).is_some_and(|uid| is_over(&uid)))
        };
        let name = |pod: &Value| text(&pod["metadata"]["name"]);
        let mut run_twice = Vec::new();
        for (action, pods) in &self.pods {
            let names: HashSet<_> = pods.values().map(|pod| &pod.workload).collect();
            let plain_pods = pods.values().filter(|pod| !pod.is_member).count();
            // An attempt may have a further workload only if status records that the last was given up.
            let allowed = self.actions.get(action).map_or(1, |(status, _)| {
                let given_up = status
                    .attempt_history
                    .iter()
                    .filter(|record| record.launch > 0)
                    .count();
                size(status.attempts.max(1)) + size(status.relaunches).max(given_up)
            });
            if names.len() < plain_pods || names.len() > allowed {
                run_twice.extend(names.into_iter().cloned());
            }
        }
        Counts {
            actions: self.actions.len(),
            succeeded: statuses()
                .filter(|status| status.true_condition("Succeeded").is_some())
                .count(),
            failed: statuses()
                .filter(|status| status.true_condition("Failed").is_some())
                .count(),
            pods: self.pods.values().map(HashMap::len).sum(),
            recorded: statuses().map(|status| status.attempt_history.len()).sum(),
            relaunches: statuses().map(|status| size(status.relaunches)).sum(),
            requests,
            two_live_workloads: self.two_live_workloads.clone(),
            over_the_limit: self
                .peaks
                .iter()
                .filter(|(key, (peak, _))| Some(peak) > self.limits.get(*key))
                .map(|(_, (_, pod))| pod.clone())
                .collect(),
            run_twice,
            reopened: self.reopened.clone(),
            finalizers_left: of_ended_actions().filter(is_held).map(name).collect(),
            outlived: of_ended_actions()
                .filter(|pod| can_run(pod) && !is_beyond_reach(pod))
                .map(name)
                .collect(),
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [
            ("actions", self.actions),
            ("succeeded", self.succeeded),
            ("failed", self.failed),
            ("Pods", self.pods),
            ("relaunches", self.relaunches),
            ("requests", self.requests),
            ("two live workloads", self.two_live_workloads.len()),
            ("limits exceeded", self.over_the_limit.len()),
            ("attempts run twice", self.run_twice.len()),
            ("final states reopened", self.reopened.len()),
            ("finalizers left", self.finalizers_left.len()),
            ("Pods left running", self.outlived.len()),
        ]
        .iter()
        .try_for_each(|(what, count)| writeln!(f, "{what:<22}{count:>7}"))
    }
}

fn can_run(pod: &Value) -> bool {
    let statuses = pod["status"]["containerStatuses"].as_array();
    let all_exited =
        statuses.is_some_and(|all| all.iter().all(|status| status["state"]["terminated"].is_object()));
    let may_restart =
        pod["spec"]["restartPolicy"] != "Never" || pod["spec"].to_string().contains("restartPolicyRules");
    let never_placed = pod["metadata"]["deletionTimestamp"].is_string() && pod["spec"]["nodeName"].is_null();
    let node_is_off = pod["metadata"]["annotations"]["testbed/node-fenced"].is_string();
    node::is_live(pod) && !((all_exited && !may_restart) || never_placed || node_is_off)
}

/// It has been told to stop, but its node never answers.
fn is_beyond_reach(pod: &Value) -> bool {
    pod["metadata"]["annotations"][node::SCRIPT] == "dead"
        && (pod["metadata"]["deletionTimestamp"].is_string() || pod["spec"]["activeDeadlineSeconds"] == 1)
}

fn action_uid(pod: &Value) -> Option<String> {
    pod["metadata"]["labels"]["taskaction.flyte.org/uid"]
        .as_str()
        .map(str::to_owned)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn size(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, uid: &str, phase: &str) -> Value {
        let labels = json!({"taskaction.flyte.org/uid": "a"});
        let metadata = json!({"name": name, "uid": uid, "labels": labels, "finalizers": ["taskaction.flyte.org/result"]});
        json!({"metadata": metadata, "status": {"phase": phase}})
    }

    #[test]
    fn notices_each_broken_promise() {
        let done = json!({"type": "Failed", "status": "True", "reason": "x", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let mut seen = Seen::default();
        seen.action(
            &json!({"metadata": {"uid": "a", "name": "a"}, "status": {"conditions": [done]}}),
            false,
        );
        seen.action(
            &json!({"metadata": {"uid": "a", "name": "a"}, "status": {}}),
            true,
        );
        seen.pod(&pod("a-0", "1", "Running"), false);
        seen.pod(&pod("a-0", "2", "Pending"), false);
        let counts = seen.count(&[pod("a-0", "2", "Pending")], 0);
        let broken = [
            counts.two_live_workloads,
            counts.run_twice,
            counts.finalizers_left,
            counts.outlived,
        ];
        assert_eq!(broken, [["a-0"]; 4]);
        assert_eq!(counts.reopened, ["a"]);
    }

    #[test]
    fn notices_more_running_actions_than_their_limit() {
        let mut seen = Seen::default();
        seen.action(
            &json!({"metadata": {"uid": "a"}, "spec": {"concurrency": {"key": "k", "limit": 1}}}),
            false,
        );
        for (action, phase) in [
            ("a", "Running"),
            ("a", "Failed"),
            ("b", "Running"),
            ("c", "Pending"),
        ] {
            let mut pod = pod(action, action, phase);
            pod["metadata"]["labels"]["taskaction.flyte.org/uid"] = action.into();
            pod["metadata"]["annotations"] = json!({"taskaction.flyte.org/concurrency": "k"});
            seen.pod(&pod, false);
        }
        assert_eq!(seen.count(&[], 0).over_the_limit, ["c"]);
    }

    #[test]
    fn the_pods_of_one_job_may_overlap_but_not_those_of_two() {
        let mut seen = Seen::default();
        for (name, job) in [("one", "a-0"), ("two", "a-0"), ("three", "a-1")] {
            let mut member = pod(name, name, "Running");
            member["metadata"]["labels"][WORKLOAD_LABEL] = job.into();
            seen.pod(&member, false);
        }
        assert_eq!(seen.two_live_workloads, ["three"]);
    }
}
