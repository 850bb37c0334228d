//! The Spark operator's SparkApplication.

use serde_json::Value;

use crate::{
    kind::{EventSource, WorkloadKind},
    resource::Rules,
};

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

    /// `spark-submit` creates the driver's Pod, and the operator reports what it printed.
    fn refusal_events(&self, _name: &str, _application: &Value) -> EventSource {
        EventSource::own("SparkApplicationSubmissionFailed")
    }

    fn refusal_in_status<'a>(&self, application: &'a Value) -> Option<&'a str> {
        let message = application["status"]["applicationState"]["errorMessage"].as_str()?;
        message.contains("Failure executing: POST").then_some(message)
    }

    fn linked_fields(&self) -> &'static [&'static str] {
        &["/applicationState/state", "/sparkApplicationId", "/driverInfo/webUIIngressAddress"]
    }
}
