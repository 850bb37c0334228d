//! Turns a client's errors into faults.

use std::time::Duration;

use taskaction_cluster::describe;
use taskaction_lifecycle::{ApiError, Cause, Fault, Rule, Verdict, judge};

/// The verdict on a create that failed.
pub fn judge_refusal(error: &kube::Error, rules: &[Rule]) -> Fault {
    let kube::Error::Api(status) = error else {
        return Fault::system(Cause::UNREACHABLE, describe(error));
    };
    let details = status.details.as_ref();
    let causes = details.into_iter().flat_map(|details| &details.causes);
    let retry_after = details.map(|details| details.retry_after_seconds).filter(|seconds| *seconds > 0);
    let error = ApiError {
        code: status.code,
        reason: status.reason.clone(),
        message: status.message.clone(),
        object_name: details.map(|details| details.name.clone()).unwrap_or_default(),
        causes: causes.map(|cause| (cause.reason.clone(), cause.message.clone())).collect(),
        retry_after: retry_after.map(|seconds| Duration::from_secs(seconds.into())),
    };
    judge(&error, rules)
}

/// Any other call that failed. Only a create can be denied, or made to wait.
pub fn fault(error: &kube::Error) -> Fault {
    Fault { verdict: Verdict::System, ..judge_refusal(error, &[]) }
}
