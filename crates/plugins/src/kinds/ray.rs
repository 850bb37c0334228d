//! KubeRay's RayJob.

use serde_json::Value;

use crate::{
    kind::{EventSource, WorkloadKind},
    resource::Rules,
};

pub struct RayJob;

impl WorkloadKind for RayJob {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("ray.io", "RayJob")
    }

    fn rules(&self) -> Option<Rules> {
        let succeeded =
            "self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus == 'SUCCEEDED'";
        let failed = "self.status.jobDeploymentStatus in ['Failed', 'ValidationFailed'] || \
                      self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus in ['FAILED', 'STOPPED']";
        Some(Rules {
            succeeded: succeeded.into(),
            failed: failed.into(),
            running: "self.status.jobDeploymentStatus == 'Running'".into(),
        })
    }

    /// Its Pods belong to a RayCluster, which is named after it. Without a head nothing else matters.
    fn refusal_events(&self, name: &str, _job: &Value) -> EventSource {
        EventSource {
            reason: "FailedToCreateHeadPod",
            children: Some(("RayCluster", vec![format!("{name}-")])),
        }
    }

    fn linked_fields(&self) -> &'static [&'static str] {
        &["/rayClusterName", "/jobId", "/jobStatus", "/dashboardURL"]
    }
}
