//! The kinds of workload that we know, one in each file.

mod dask;
mod job;
mod job_set;
mod kubeflow;
mod pod;
mod ray;
mod spark;

pub use self::pod::STOP_DEADLINE;
use crate::kind::WorkloadKind;

const KNOWN: [&dyn WorkloadKind; 7] = [
    &pod::Pod,
    &job::Job,
    &job_set::JobSet,
    &dask::DaskJob,
    &ray::RayJob,
    &spark::SparkApplication,
    &kubeflow::TrainingJob,
];

/// Any other kind. Its action must give the rule for success.
struct Unknown;

impl WorkloadKind for Unknown {
    fn is(&self, _group: &str, _kind: &str) -> bool {
        true
    }
}

pub fn find(group: &str, kind: &str) -> &'static dyn WorkloadKind {
    KNOWN.into_iter().find(|known| known.is(group, kind)).unwrap_or(&Unknown)
}

/// The CEL for "one of these conditions is true".
fn has_condition(types: &str) -> String {
    format!("self.status.conditions.exists(c, c.type in [{types}] && c.status == 'True')")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resource::Progress::{Failed, Running, Succeeded, Waiting};

    #[test]
    fn each_well_known_kind_has_its_states() {
        let is = |kind: &str| json!({"conditions": [{"type": "Created", "status": "True"}, {"type": "Failed", "status": "False"}, {"type": kind, "status": "True"}]});
        let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
        let spark = |state| json!({"applicationState": {"state": state}});
        let dask = |state| json!({"jobStatus": state});
        let kubeflow = || [is("Suspended"), is("Running"), is("Succeeded"), is("Failed")];
        for (group, kind, statuses) in [
            (
                "batch",
                "Job",
                [json!({"active": 1, "ready": 0}), json!({"succeeded": 1}), is("Complete"), is("Failed")],
            ),
            (
                "jobset.x-k8s.io",
                "JobSet",
                [
                    is("Suspended"),
                    json!({"replicatedJobsStatus": [{"ready": 1}]}),
                    is("Completed"),
                    is("Failed"),
                ],
            ),
            (
                "ray.io",
                "RayJob",
                [
                    ray("Initializing", ""),
                    ray("Running", "RUNNING"),
                    ray("Complete", "SUCCEEDED"),
                    ray("Complete", "FAILED"),
                ],
            ),
            (
                "sparkoperator.k8s.io",
                "SparkApplication",
                ["SUBMISSION_FAILED", "RUNNING", "COMPLETED", "FAILED"].map(spark),
            ),
            (
                "kubernetes.dask.org",
                "DaskJob",
                ["ClusterCreated", "Running", "Successful", "Failed"].map(dask),
            ),
            ("kubeflow.org", "PyTorchJob", kubeflow()),
            ("kubeflow.org", "TFJob", kubeflow()),
            ("kubeflow.org", "MPIJob", kubeflow()),
        ] {
            let rules = find(group, kind).rules().unwrap();
            assert_eq!(rules.evaluate(&json!({})), Ok(Waiting), "{kind}");
            assert_eq!(
                statuses.map(|status| rules.evaluate(&json!({"status": status}))),
                [Waiting, Running, Succeeded, Failed].map(Ok),
                "{kind}"
            );
        }
        assert!(find("example.com", "Job").rules().is_none());
    }
}
