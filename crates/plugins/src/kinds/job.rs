//! Kubernetes' own Job.

use serde_json::Value;

use super::{STOP_DEADLINE, has_condition};
use crate::{kind::WorkloadKind, resource::Rules};

pub struct Job;

impl WorkloadKind for Job {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("batch", "Job")
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
            succeeded: has_condition("'Complete'"),
            failed: has_condition("'Failed'"),
            // `active` is of no use here, because it also counts Pods that cannot start.
            running: "self.status.ready > 0 || self.status.succeeded > 0 || self.status.failed > 0".into(),
        })
    }

    /// Before Kubernetes 1.31 a Job is `Failed` while its Pods are still terminating.
    fn live_pods(&self, job: &Value) -> Option<i64> {
        Some(["active", "terminating"].iter().filter_map(|field| job["status"][field].as_i64()).sum())
    }

    fn failed_pods(&self, job: &Value) -> Option<usize> {
        job["status"]["failed"].as_u64().unwrap_or(0).try_into().ok()
    }

    /// The Job controller deletes the Pods that are running. Those that have finished keep their logs.
    fn gentle_stop(&self) -> Option<(&'static str, Value)> {
        Some(("/spec/activeDeadlineSeconds", STOP_DEADLINE.into()))
    }
}
