//! How to tell an object's state: the action's own expressions, or those of a well-known kind.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use taskaction_api::ResourceWork;

use super::expression::holds;

/// Group, kinds, and when they have succeeded, have failed and run.
const BUILT_IN: [(&str, &[&str], [&str; 3]); 6] = [
    (
        "batch",
        &["Job"],
        [
            "self.status.conditions.exists(c, c.type in ['Complete'] && c.status == 'True')",
            "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
            // `active` counts Pods that cannot start, too.
            "self.status.ready > 0 || self.status.succeeded > 0 || self.status.failed > 0",
        ],
    ),
    (
        "jobset.x-k8s.io",
        &["JobSet"],
        [
            "self.status.conditions.exists(c, c.type in ['Completed'] && c.status == 'True')",
            "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
            "self.status.replicatedJobsStatus.exists(j, j.ready > 0 || j.succeeded > 0)",
        ],
    ),
    (
        "ray.io",
        &["RayJob"],
        [
            "self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus == 'SUCCEEDED'",
            "self.status.jobDeploymentStatus in ['Failed', 'ValidationFailed'] || self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus in ['FAILED', 'STOPPED']",
            "self.status.jobDeploymentStatus == 'Running'",
        ],
    ),
    (
        "sparkoperator.k8s.io",
        &["SparkApplication"],
        [
            "self.status.applicationState.state == 'COMPLETED'",
            // After SUBMISSION_FAILED its operator may submit again, and says FAILED when it gives up.
            "self.status.applicationState.state == 'FAILED'",
            "self.status.applicationState.state in ['RUNNING', 'SUCCEEDING', 'FAILING']",
        ],
    ),
    (
        "kubernetes.dask.org",
        &["DaskJob"],
        [
            "self.status.jobStatus == 'Successful'",
            "self.status.jobStatus == 'Failed'",
            "self.status.jobStatus == 'Running'",
        ],
    ),
    (
        "kubeflow.org",
        &["PyTorchJob", "TFJob", "MPIJob"],
        [
            "self.status.conditions.exists(c, c.type in ['Succeeded'] && c.status == 'True')",
            "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
            "self.status.conditions.exists(c, c.type in ['Running', 'Restarting'] && c.status == 'True')",
        ],
    ),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    succeeded: String,
    failed: String,
    running: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    Running,
    Succeeded,
    Failed,
}

impl Rules {
    /// `None` if nothing says when the object has succeeded.
    pub fn of(work: &ResourceWork, group: &str, kind: &str) -> Option<Self> {
        let built_in = BUILT_IN.iter().find(|(known, kinds, _)| *known == group && kinds.contains(&kind));
        let [succeeded, failed, running] =
            built_in.map_or([None, Some("false"), Some("true")], |(.., rules)| rules.map(Some));
        let pick = |own: &Option<String>, usual: Option<&str>| own.as_deref().or(usual).map(str::to_owned);
        Some(Self {
            succeeded: pick(&work.succeeded_when, succeeded)?,
            failed: pick(&work.failed_when, failed)?,
            running: pick(&work.running_when, running)?,
        })
    }

    /// An error names the expression that cannot be evaluated, and why.
    pub fn judge(&self, object: &Value) -> Result<Progress, String> {
        let rules = [
            ("failedWhen", &self.failed, Progress::Failed),
            ("succeededWhen", &self.succeeded, Progress::Succeeded),
            ("runningWhen", &self.running, Progress::Running),
        ];
        let mut first = None;
        for (field, expression, progress) in rules {
            if holds(expression, object).map_err(|why| format!("spec.resource.{field}: {why}"))? {
                first.get_or_insert(progress);
            }
        }
        Ok(first.unwrap_or(Progress::Waiting))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        Progress::{Failed, Running, Succeeded, Waiting},
        *,
    };

    #[test]
    fn each_well_known_kind_has_its_states() {
        let is = |kind: &str| json!({"conditions": [{"type": "Created", "status": "True"}, {"type": "Failed", "status": "False"}, {"type": kind, "status": "True"}]});
        let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
        let spark = |state| json!({"applicationState": {"state": state}});
        let dask = |state| json!({"jobStatus": state});
        let kubeflow = || [is("Suspended"), is("Running"), is("Succeeded"), is("Failed")];
        let bare: ResourceWork = serde_json::from_value(json!({"manifest": {}})).unwrap();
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
            let rules = Rules::of(&bare, group, kind).unwrap();
            assert_eq!(rules.judge(&json!({})), Ok(Waiting), "{kind}");
            assert_eq!(
                statuses.map(|status| rules.judge(&json!({"status": status}))),
                [Waiting, Running, Succeeded, Failed].map(Ok),
                "{kind}"
            );
        }
        assert!(Rules::of(&bare, "example.com", "Job").is_none());
    }
}
