//! KubeRay's RayJob.

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN},
};

pub static KIND: Kind = Kind {
    group: "ray.io",
    names: &["RayJob"],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus == 'SUCCEEDED'",
        "self.status.jobDeploymentStatus in ['Failed', 'ValidationFailed'] || \
                      self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus in ['FAILED', 'STOPPED']",
        "self.status.jobDeploymentStatus == 'Running'",
    )),
    // Its Pods belong to a RayCluster, which is named after it. Without a head nothing else matters.
    refusal_events: |name, _| EventSource {
        reason: "FailedToCreateHeadPod",
        children: Some(("RayCluster", vec![format!("{name}-")])),
    },
    linked_fields: &["/rayClusterName", "/jobId", "/jobStatus", "/dashboardURL"],
    ..UNKNOWN
};
