//! A JobSet, which runs several Jobs as one.

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN},
};

pub static KIND: Kind = Kind {
    group: "jobset.x-k8s.io",
    names: &["JobSet"],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.conditions.exists(c, c.type in ['Completed'] && c.status == 'True')",
        "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
        "self.status.replicatedJobsStatus.exists(j, j.ready > 0 || j.succeeded > 0)",
    )),
    // The Job controller creates the Pods, for Jobs named `<JobSet>-<replicated job>-<index>`.
    refusal_events: |name, job_set| {
        let jobs = job_set["spec"]["replicatedJobs"].as_array().into_iter().flatten();
        let prefixes = jobs.filter_map(|job| Some(format!("{name}-{}-", job["name"].as_str()?)));
        EventSource {
            reason: "FailedCreate",
            children: Some(("Job", prefixes.collect())),
        }
    },
    ..UNKNOWN
};
