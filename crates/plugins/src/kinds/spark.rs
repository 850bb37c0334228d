//! The Spark operator's SparkApplication.

use serde_json::Value;

use crate::{kind::WorkloadKind, resource::Rules};

pub struct SparkApplication;

impl WorkloadKind for SparkApplication {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("sparkoperator.k8s.io", "SparkApplication")
    }

    fn pod_metadata(&self, _manifest: &Value) -> Vec<String> {
        vec!["/spec/driver".to_owned(), "/spec/executor".to_owned()]
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
            succeeded: "self.status.applicationState.state == 'COMPLETED'".into(),
            // After SUBMISSION_FAILED its operator may submit again. It says FAILED when it gives up.
            failed: "self.status.applicationState.state == 'FAILED'".into(),
            running: "self.status.applicationState.state in ['RUNNING', 'SUCCEEDING', 'FAILING']".into(),
        })
    }
}
