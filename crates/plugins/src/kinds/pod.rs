//! A Pod. Its state comes from `crate::pod`, which also explains the member Pods of every other kind.

use serde_json::Value;

use crate::kind::WorkloadKind;

/// The `activeDeadlineSeconds` that stops a Pod or a Job: the lowest that the API server accepts for both.
pub const STOP_DEADLINE: i64 = 1;

pub struct Pod;

impl WorkloadKind for Pod {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("", "Pod")
    }

    /// The kubelet stops the containers as it does for a delete, but the Pod and its logs stay.
    fn gentle_stop(&self) -> Option<(&'static str, Value)> {
        Some(("/spec/activeDeadlineSeconds", STOP_DEADLINE.into()))
    }
}
