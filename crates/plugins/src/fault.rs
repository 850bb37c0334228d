//! Turns a client's errors into faults.

use std::time::Duration;

use taskaction_cluster::{RequestError, Trouble, TroubleKind, describe};
use taskaction_lifecycle::{ApiError, Cause, Fault, Residue, Rule, Verdict, judge};

/// The verdict on a create that failed.
pub fn judge_refusal(error: &kube::Error, rules: &[Rule]) -> Fault {
    let kube::Error::Api(status) = error else {
        let may_have_arrived = RequestError::within(error).is_none_or(RequestError::may_have_arrived);
        let residue = if may_have_arrived { Residue::Possible } else { Residue::OnlyEarlier };
        return Fault { residue, ..Fault::system(Cause::UNREACHABLE, describe(error)) };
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
    // A gateway, or etcd behind the server, may give up on a write that then goes through.
    let timed_out =
        matches!(status.code, 502 | 504) || status.message.starts_with("etcdserver: request timed out");
    Fault {
        residue: if timed_out { Residue::Possible } else { Residue::OnlyEarlier },
        ..judge(&error, rules)
    }
}

/// Any other call that failed. Only a create can be denied, or made to wait.
pub fn fault(error: &kube::Error) -> Fault {
    Fault { verdict: Verdict::System, residue: Residue::OnlyEarlier, ..judge_refusal(error, &[]) }
}

pub(crate) fn unwatchable(trouble: &Trouble) -> Fault {
    let cause = match trouble.kind {
        TroubleKind::Unauthorized => Cause::UNAUTHORIZED,
        TroubleKind::Forbidden => Cause::RBAC,
        TroubleKind::NotFound => Cause::NOT_FOUND,
        TroubleKind::ServerError => Cause::SERVER_ERROR,
        _ => Cause::UNREACHABLE,
    };
    Fault::system(cause, &trouble.message)
}
