//! Everything around the controller: a kubelet, a quota, the garbage collector, a job service and a bad network.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use taskaction_plugin::{ExternalJobs, Outcome, Plugin, Report, Run, State, Task, Work};
use taskaction_testbed::{fake_api::FakeApi, proxy::Fault, wait::now};
use taskaction_workloads::ownership::ACTION_UID_LABEL;
use tokio::time::sleep;

use super::{Theme, Trouble};

/// The resource under which the job service keeps its jobs, so that they are in the server's history.
pub const JOBS: &str = "externaljobs";
/// It plays the part of a grace period: a deleted Pod stays until the kubelet has stopped it.
const KUBELET: &str = "example.com/kubelet";
const QUOTA: usize = 4;
const QUOTA_REFUSAL: &str = r#"{"kind": "Status", "code": 403, "reason": "Forbidden", "message":
    "pods \"a\" is forbidden: exceeded quota: team, requested: pods=1, used: pods=4, limited: pods=4"}"#;
const DENIAL: &str = r#"{"kind": "Status", "code": 403, "reason": "Forbidden", "message":
    "admission webhook \"east.example.com\" denied the request: not now"}"#;

pub struct World {
    pub api: FakeApi,
    pub theme: Theme,
    dice: Mutex<Rng>,
    lists_to_fail: Arc<Mutex<u8>>,
}

/// Of a Pod or a job.
pub fn can_run(work: &Value) -> bool {
    match work["status"]["phase"].as_str() {
        Some(phase) => phase == "Running",
        // A Pod that is being deleted is not scheduled any more.
        None => work["metadata"]["deletionTimestamp"].is_null(),
    }
}

fn pods_in_use(api: &FakeApi) -> usize {
    api.list("pods").iter().filter(|pod| can_run(pod)).count()
}

impl World {
    pub fn new(theme: Theme, dice: Rng) -> Self {
        Self {
            theme,
            api: FakeApi::default(),
            dice: Mutex::new(dice),
            lists_to_fail: Arc::default(),
        }
    }

    /// Has this percentage of a connection's requests fail. The quota is always enforced.
    pub fn set_faults(&self, connection: &FakeApi, percent: u8, trouble: Trouble) {
        let (api, mut dice, lists_to_fail) = (
            self.api.clone(),
            self.dice.lock().fork(),
            self.lists_to_fail.clone(),
        );
        let has_a_webhook = self.theme == Theme::SlowWebhook && percent > 0 && percent < 100;
        connection.fail_while(move |request, body| {
            let is_for_east = body["metadata"]["labels"]["taskaction.flyte.org/target"] == "east";
            let mut lists_to_fail = lists_to_fail.lock();
            if matches!(request, "LIST pods" | "LIST taskactions") && *lists_to_fail > 0 && dice.bool() {
                *lists_to_fail -= 1;
                Fault::Refuse(429)
            } else if request == "POST pods" && pods_in_use(&api) >= QUOTA {
                Fault::Gateway {
                    code: 403,
                    body: QUOTA_REFUSAL,
                    retry_after: 0,
                }
            } else if request == "POST pods" && is_for_east && has_a_webhook {
                if dice.bool() {
                    Fault::Slow(Duration::from_secs(dice.u64(..30)))
                } else {
                    Fault::Gateway {
                        code: 403,
                        body: DENIAL,
                        retry_after: 0,
                    }
                }
            } else if request.ends_with("leases") && percent < 100 {
                // Only a partition costs the Lease, so that every other end of a leadership is a stop or a crash.
                Fault::None
            } else if request == "POST pods" && percent > 0 && dice.u8(..8) == 0 {
                Fault::Slow(Duration::from_secs(dice.u64(..4)))
            } else if dice.u8(..100) < percent {
                [
                    Fault::Refuse(429),
                    Fault::Refuse(500),
                    Fault::Drop,
                    Fault::LoseReply,
                ][if trouble.has_errors { dice.usize(..4) } else { 0 }]
            } else {
                Fault::None
            }
        });
    }

    pub fn fail_next_lists(&self, count: u8) {
        *self.lists_to_fail.lock() = count;
    }

    pub fn tick(&self) {
        let actions = self.api.list("taskactions");
        let is_garbage = |object: &Value| {
            let owner = &object["metadata"]["ownerReferences"][0]["uid"];
            owner.is_string() && actions.iter().all(|it| it["metadata"]["uid"] != *owner)
        };
        for child in actions.iter().filter(|it| is_garbage(it)) {
            super::delete(&self.api, child);
        }
        for pod in self.api.list("pods") {
            let name = pod["metadata"]["name"].as_str().unwrap();
            if is_garbage(&pod) && pod["metadata"]["deletionTimestamp"].is_null() {
                self.api
                    .apply("pods", name, &json!({"metadata": {"deletionTimestamp": now()}}));
            } else if let Some(change) = self.kubelets_change(&pod) {
                self.api.apply("pods", name, &change);
            }
        }
        for job in self.api.list(JOBS).iter().filter(|job| can_run(job)) {
            if self.dice.lock().u8(..6) == 0 {
                self.end_job(job["metadata"]["name"].as_str().unwrap(), "Succeeded");
            }
        }
        let hard = json!({"pods": QUOTA.to_string()});
        let status = json!({"hard": hard, "used": {"pods": pods_in_use(&self.api).to_string()}});
        if self.api.get("resourcequotas", "team")["status"] != status {
            self.api.apply(
                "resourcequotas",
                "team",
                &json!({"spec": {"hard": hard}, "status": status}),
            );
        }
    }

    fn kubelets_change(&self, pod: &Value) -> Option<Value> {
        let mut dice = self.dice.lock();
        let mut finalizers = pod["metadata"]["finalizers"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let is_killed = pod["metadata"]["deletionTimestamp"].is_string();
        let mean_ticks = if self.theme == Theme::FullQuota && !is_killed {
            20
        } else {
            6
        };
        let (phase, state) = if can_run(pod) && pod["status"]["phase"].is_null() {
            finalizers.push(KUBELET.into());
            ("Running", json!({"running": {"startedAt": now()}}))
        } else if can_run(pod) && dice.u8(..mean_ticks) == 0 {
            finalizers.retain(|it| it != KUBELET);
            let code = if is_killed {
                137
            } else {
                i32::from(dice.u8(..3) == 0)
            };
            let state = json!({"running": null, "terminated": {"exitCode": code, "finishedAt": now()}});
            (if code == 0 { "Succeeded" } else { "Failed" }, state)
        } else {
            return None;
        };
        let status = json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]});
        Some(json!({"metadata": {"finalizers": finalizers}, "status": status}))
    }

    fn end_job(&self, id: &str, phase: &str) {
        self.api.apply(JOBS, id, &json!({"status": {"phase": phase}}));
    }

    fn report(&self, id: &str) -> Report {
        let state = if can_run(&self.api.get(JOBS, id)) {
            State::Running { since: now() }
        } else {
            State::Ended {
                started_at: None,
                at: now(),
                exit_code: None,
                outcome: Outcome::Succeeded,
            }
        };
        Report {
            handle: Some(id.to_owned()),
            recheck_after: Some(Duration::from_secs(2)),
            ..Report::new(state)
        }
    }
}

/// The job service. Like a connector, it makes a new job of every create.
#[async_trait]
impl Plugin for World {
    fn name(&self) -> &'static str {
        "service"
    }

    fn accepts(&self, work: &Work) -> bool {
        !matches!(work, Work::Pod(_))
    }

    fn external_jobs(&self, _: &Task) -> Option<&dyn ExternalJobs> {
        Some(self)
    }

    async fn launch(&self, task: &Task, _: &Run) -> Result<Report, taskaction_plugin::Fault> {
        let id = format!("job-{}", self.api.list(JOBS).len());
        let labels = json!({ACTION_UID_LABEL: task.action.uid});
        self.api
            .apply(JOBS, &id, &json!({"metadata": {"labels": labels}}));
        sleep(Duration::from_secs(3)).await;
        Ok(self.report(&id))
    }

    async fn observe(&self, _: &Task, run: &Run) -> Result<Option<Report>, taskaction_plugin::Fault> {
        Ok(run.handle.as_deref().map(|id| self.report(id)))
    }
}

#[async_trait]
impl ExternalJobs for World {
    async fn cancel(&self, _: &Task, handle: &str) -> Result<(), taskaction_plugin::Fault> {
        if can_run(&self.api.get(JOBS, handle)) {
            self.end_job(handle, "Failed");
        }
        Ok(())
    }
}
