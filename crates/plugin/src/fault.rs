//! Turns the errors of kube's client into faults.

use std::time::Duration;

use taskaction_cluster::{RequestError, describe};
use taskaction_lifecycle::{ApiError, Cause, CreateOutcome, Fault, Rule, Verdict, classify};

/// The verdict on a create that failed.
pub fn classify_refusal(error: &kube::Error, rules: &[Rule]) -> Fault {
    let kube::Error::Api(status) = error else {
        let may_have_arrived = RequestError::within(error).is_none_or(RequestError::may_have_arrived);
        let create_outcome = if may_have_arrived {
            CreateOutcome::Unknown
        } else {
            CreateOutcome::OnlyIfEarlier
        };
        return Fault {
            create_outcome,
            ..Fault::system(Cause::Unreachable, describe(error))
        };
    };
    let details = status.details.as_ref();
    let causes = details.into_iter().flat_map(|details| &details.causes);
    let retry_after = details
        .map(|details| details.retry_after_seconds)
        .filter(|seconds| *seconds > 0);
    let error = ApiError {
        code: status.code,
        reason: status.reason.clone(),
        message: status.message.clone(),
        object_name: details.map(|details| details.name.clone()).unwrap_or_default(),
        causes: causes
            .map(|cause| (cause.reason.clone(), cause.message.clone()))
            .collect(),
        retry_after: retry_after.map(|seconds| Duration::from_secs(seconds.into())),
    };
    // A gateway, or etcd behind the server, may give up on a write that then goes through.
    let timed_out =
        matches!(status.code, 502 | 504) || status.message.starts_with("etcdserver: request timed out");
    Fault {
        create_outcome: if timed_out {
            CreateOutcome::Unknown
        } else {
            CreateOutcome::OnlyIfEarlier
        },
        ..classify(&error, rules)
    }
}

/// The fault for any failed call other than a create. It is always a system failure.
pub fn fault(error: &kube::Error) -> Fault {
    Fault {
        verdict: Verdict::System,
        create_outcome: CreateOutcome::OnlyIfEarlier,
        ..classify_refusal(error, &[])
    }
}
