//! The kinds of workload that we know, one in each file.

mod dask;
mod job;
mod job_set;
mod kubeflow;
mod ray;
mod spark;
#[cfg(test)]
mod tests;

use crate::kind::{Kind, UNKNOWN};

/// The `activeDeadlineSeconds` that stops a Pod or a Job: the lowest that the API server accepts for both.
pub const STOP_DEADLINE: i64 = 1;

/// Its state comes from `crate::pod`. After a deadline the kubelet stops the containers as it does for a delete.
static POD: Kind = Kind {
    names: &["Pod"],
    stops_by_deadline: true,
    ..UNKNOWN
};
static OTHER: Kind = UNKNOWN;

pub fn find(group: &str, name: &str) -> &'static Kind {
    let known = [
        &POD,
        &job::KIND,
        &job_set::KIND,
        &dask::KIND,
        &ray::KIND,
        &spark::KIND,
        &kubeflow::KIND,
    ];
    known
        .into_iter()
        .find(|kind| kind.group == group && kind.names.contains(&name))
        .unwrap_or(&OTHER)
}
