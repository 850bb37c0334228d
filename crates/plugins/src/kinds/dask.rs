//! A DaskJob: a runner Pod, and a cluster of a scheduler and workers that lives as long as the runner.

use serde_json::Value;

use crate::{
    kind::{EventSource, WorkloadKind},
    resource::Rules,
};

pub struct DaskJob;

impl WorkloadKind for DaskJob {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("kubernetes.dask.org", "DaskJob")
    }

    /// It has Pod specs without metadata. Its operator copies the DaskJob's own metadata to every Pod.
    fn pod_metadata(&self, _manifest: &Value) -> Vec<String> {
        vec!["/metadata".to_owned()]
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
            succeeded: "self.status.jobStatus == 'Successful'".into(),
            failed: "self.status.jobStatus == 'Failed'".into(),
            running: "self.status.jobStatus == 'Running'".into(),
        })
    }

    fn primary_pod(&self, name: &str) -> Option<String> {
        Some(format!("{name}-runner"))
    }

    /// The scheduler and each worker are Deployments.
    fn refusal_events(&self, name: &str, _job: &Value) -> EventSource {
        let prefixes = vec![format!("{name}-scheduler-"), format!("{name}-default-worker-")];
        EventSource { reason: "FailedCreate", children: Some(("ReplicaSet", prefixes)) }
    }
}
