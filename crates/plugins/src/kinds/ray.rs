//! KubeRay's RayJob.

use crate::{kind::WorkloadKind, resource::Rules};

pub struct RayJob;

impl WorkloadKind for RayJob {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("ray.io", "RayJob")
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
 succeeded: "self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus == 'SUCCEEDED'".into(),
 failed: "self.status.jobDeploymentStatus in ['Failed', 'ValidationFailed'] || \
                     self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus in ['FAILED', 'STOPPED']".into(),
 running: "self.status.jobDeploymentStatus == 'Running'".into(),
 })
    }
}
