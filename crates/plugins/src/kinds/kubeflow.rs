//! The jobs of Kubeflow's training operator.

use serde_json::Value;

use super::has_condition;
use crate::{
    kind::{EventSource, WorkloadKind},
    resource::Rules,
};

pub struct TrainingJob;

impl WorkloadKind for TrainingJob {
    fn is(&self, group: &str, kind: &str) -> bool {
        group == "kubeflow.org" && ["PyTorchJob", "TFJob", "MPIJob"].contains(&kind)
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
            succeeded: has_condition("'Succeeded'"),
            failed: has_condition("'Failed'"),
            running: has_condition("'Running', 'Restarting'"),
        })
    }

    /// The operator goes by a Pod's phase alone, so it never counts one that exited 0 as failed.
    fn failed_pods(&self, _job: &Value) -> Option<usize> {
        Some(0)
    }

    fn is_suspended(&self, job: &Value) -> bool {
        job["spec"]["runPolicy"]["suspend"] == true
    }

    fn refusal_events(&self, _name: &str, _job: &Value) -> EventSource {
        EventSource::own("FailedCreatePod")
    }
}
