//! The kinds of workload that we know, one in each file.

mod dask;
mod job;
mod job_set;
mod kubeflow;
mod pod;
mod ray;
mod spark;
#[cfg(test)]
mod tests;

pub use self::pod::STOP_DEADLINE;
use crate::kind::WorkloadKind;

const KNOWN: [&dyn WorkloadKind; 7] = [
    &pod::Pod,
    &job::Job,
    &job_set::JobSet,
    &dask::DaskJob,
    &ray::RayJob,
    &spark::SparkApplication,
    &kubeflow::TrainingJob,
];

/// Any other kind. Its action must give the rule for success.
struct Unknown;

impl WorkloadKind for Unknown {
    fn is(&self, _group: &str, _kind: &str) -> bool {
        true
    }
}

pub fn find(group: &str, kind: &str) -> &'static dyn WorkloadKind {
    KNOWN.into_iter().find(|known| known.is(group, kind)).unwrap_or(&Unknown)
}

/// The CEL for "one of these conditions is true".
fn has_condition(types: &str) -> String {
    format!("self.status.conditions.exists(c, c.type in [{types}] && c.status == 'True')")
}
