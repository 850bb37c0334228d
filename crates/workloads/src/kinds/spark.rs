//! The Spark operator's SparkApplication.

use taskaction_lifecycle::members::{Blame, Needs, Primary, Reading};

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN},
};

pub static KIND: Kind = Kind {
    group: "sparkoperator.k8s.io",
    names: &["SparkApplication"],
    pod_metadata: |_| vec!["/spec/driver".to_owned(), "/spec/executor".to_owned()],
    rules: Some(Rules::new(
        "self.status.applicationState.state == 'COMPLETED'",
        // After SUBMISSION_FAILED its operator may submit again. It says FAILED when it gives up.
        "self.status.applicationState.state == 'FAILED'",
        "self.status.applicationState.state in ['RUNNING', 'SUCCEEDING', 'FAILING']",
    )),
    reading: |application| Reading {
        blame: match application["status"]["applicationState"]["errorMessage"].as_str() {
            Some("driver pod not found") => Blame::MissingPod,
            Some(message) if message.starts_with("driver container") => Blame::FailedPod,
            _ => Blame::Unknown,
        },
        // The driver and an executor.
        needs: Needs::AtLeast(2),
        ..Reading::default()
    },
    primary_pod: |application| {
        let is_final = matches!(
            application["spec"]["restartPolicy"]["type"].as_str(),
            None | Some("Never" | "")
        );
        is_final.then_some((Primary::GivesOutcome, |name| name.ends_with("-driver")))
    },
    // `spark-submit` creates the driver's Pod, and the operator reports what it printed.
    refusal_events: |_, _| EventSource::own(&["SparkApplicationSubmissionFailed"]),
    refusal_in_status: |application| {
        let message = application["status"]["applicationState"]["errorMessage"].as_str()?;
        message.contains("Failure executing: POST").then_some(message)
    },
    linked_fields: &[
        "/applicationState/state",
        "/sparkApplicationId",
        "/driverInfo/webUIIngressAddress",
    ],
    ..UNKNOWN
};
