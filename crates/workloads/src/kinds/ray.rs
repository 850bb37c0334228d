//! KubeRay's RayJob.

use taskaction_lifecycle::members::{Blame, Needs, Primary, Reading};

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
    reading: |job| Reading {
        blame: if job["status"]["reason"] == "DeadlineExceeded" {
            Blame::Itself
        } else {
            Blame::Unknown
        },
        // The head and a worker. By default, one more Pod submits the job and follows it.
        needs: Needs::AtLeast(match job["spec"]["submissionMode"].as_str() {
            None | Some("K8sJobMode") => 3,
            Some(_) => 2,
        }),
        ..Reading::default()
    },
    // On a new head KubeRay would submit the job again. Only a RayJob that asks for it may survive its head.
    primary_pod: |job| {
        let spec = &job["spec"];
        let may_survive = spec["backoffLimit"].as_i64() > Some(0)
            || spec["rayClusterSpec"]["gcsFaultToleranceOptions"].is_object();
        (!may_survive).then_some((Primary::HoldsTheJob, |name| {
            name.rsplit('-').take(2).any(|word| word == "head")
        }))
    },
    // Its Pods belong to a RayCluster, which is named after it.
    refusal_events: |name, _| EventSource {
        reasons: &["FailedToCreateHeadPod", "FailedToCreateWorkerPod"],
        children: Some(("RayCluster", vec![format!("{name}-")])),
    },
    linked_fields: &["/rayClusterName", "/jobId", "/jobStatus", "/dashboardURL"],
    ..UNKNOWN
};
