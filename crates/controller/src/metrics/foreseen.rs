//! The counter series that exist from the start.

use taskaction_lifecycle::{Cause, code};

use super::Metrics;

/// The codes with which an attempt or an action can fail, as `Failure::fixed_code` gives them.
const FAILURE_CODES: [&str; 32] = [
    code::ADMISSION_DENIED,
    code::INVALID_SPEC,
    code::PLUGIN_NOT_FOUND,
    code::MAX_SYSTEM_FAILURES_EXCEEDED,
    code::MAX_RELAUNCHES_EXCEEDED,
    code::WORKLOAD_UNCONFIRMED,
    code::TARGET_UNREACHABLE,
    code::TIMEOUT,
    code::QUEUE_TIMEOUT,
    code::DEADLINE_EXCEEDED,
    "NonZeroExit",
    "OOMKilled",
    "StartError",
    "ProbeFailed",
    "PostStartHookFailed",
    "StorageLimitExceeded",
    "WorkloadFailed",
    Cause::IMAGE_PULL.0,
    Cause::INVALID_IMAGE_NAME.0,
    Cause::MISSING_CONFIG.0,
    Cause::CREATE_CONTAINER.0,
    Cause::FAILED_MOUNT.0,
    Cause::CRASH_LOOP.0,
    Cause::SECRET_NOT_FOUND.0,
    "TaskError",
    "BadTaskSpecification",
    "OutputsNotFound",
    "ErrorFileTooLarge",
    "ErrorFileBadFormat",
    "ConditionTimedOut",
    "ConnectorRefused",
    "TaskFailedWithError",
];

const VERBS: [&str; 6] = ["get", "watch", "create", "update", "patch", "delete"];
const RESPONSES: [&str; 17] = [
    "none", "200", "201", "202", "400", "401", "403", "404", "409", "410", "413", "422", "429", "500", "502",
    "503", "504",
];

impl Metrics {
    pub(super) fn foresee(&self) {
        for check in Cause::ADMISSION_CHECKS {
            self.denials.foresee(&[("cause", check.0)]);
        }
        self.finished.foresee(&[("outcome", "succeeded"), ("code", "")]);
        self.finished.foresee(&[("outcome", "aborted"), ("code", code::ABORTED)]);
        for code in FAILURE_CODES {
            self.finished.foresee(&[("outcome", "failed"), ("code", code)]);
            self.retries.foresee(&[("code", code)]);
        }
        for cause in [Cause::SYSTEM_FAULTS, Cause::ADMISSION_CHECKS, &[Cause::THROTTLED]].concat() {
            self.cleanup_failures.foresee(&[("cause", cause.0)]);
        }
        for (verb, response) in VERBS.iter().flat_map(|verb| RESPONSES.map(|response| (*verb, response))) {
            drop(self.requests.get_or_create(&[("verb", verb.to_owned()), ("code", response.to_owned())]));
        }
    }

    pub(crate) fn foresee_plugin(&self, name: &'static str) {
        for fault in Cause::SYSTEM_FAULTS {
            self.system_failures.foresee(&[("plugin", name), ("cause", fault.0)]);
        }
    }

    pub(crate) fn foresee_failovers_from(&self, target: &str) {
        let lack_of_room = [Cause::THROTTLED, Cause::UNSCHEDULABLE];
        for cause in [Cause::SYSTEM_FAULTS, Cause::ADMISSION_CHECKS, &lack_of_room].concat() {
            self.failovers.foresee(&[("target", target.to_owned()), ("cause", cause.to_string())]);
        }
    }
}
