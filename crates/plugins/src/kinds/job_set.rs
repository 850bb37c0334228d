//! A JobSet, which runs several Jobs as one.

use serde_json::Value;

use super::has_condition;
use crate::{
    kind::{EventSource, WorkloadKind},
    resource::Rules,
};

pub struct JobSet;

impl WorkloadKind for JobSet {
    fn is(&self, group: &str, kind: &str) -> bool {
        (group, kind) == ("jobset.x-k8s.io", "JobSet")
    }

    fn rules(&self) -> Option<Rules> {
        Some(Rules {
            succeeded: has_condition("'Completed'"),
            failed: has_condition("'Failed'"),
            running: "self.status.replicatedJobsStatus.exists(j, j.ready > 0 || j.succeeded > 0)".into(),
        })
    }

    /// The Job controller creates the Pods, for Jobs named `<JobSet>-<replicated job>-<index>`.
    fn refusal_events(&self, name: &str, job_set: &Value) -> EventSource {
        let jobs = job_set["spec"]["replicatedJobs"].as_array().into_iter().flatten();
        let prefixes = jobs.filter_map(|job| Some(format!("{name}-{}-", job["name"].as_str()?)));
        EventSource { reason: "FailedCreate", children: Some(("Job", prefixes.collect())) }
    }
}
