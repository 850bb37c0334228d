//! A JobSet, which runs several Jobs as one.

use taskaction_lifecycle::members::{Blame, Needs, Reading};

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN, condition, keeps_failed_pods, resumed_at},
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
    reading: |job_set| {
        let mut jobs = job_set["spec"]["replicatedJobs"].as_array().into_iter().flatten();
        // Its status does not say why a Job failed. One that is past its deadline deletes its Pods.
        let has_deadline = jobs.any(|job| job["template"]["spec"]["activeDeadlineSeconds"].is_number());
        let has_restarted = job_set["status"]["restarts"].as_i64() > Some(0);
        let has_failed = condition(job_set, "Failed", "True").is_object();
        Reading {
            runs_with_its_pods: true,
            keeps_its_pods: !has_deadline && !has_restarted,
            resumed_at: resumed_at(job_set),
            blame: if has_failed && !has_deadline && keeps_failed_pods(job_set) {
                Blame::FailedPod
            } else {
                Blame::Unknown
            },
            needs: Needs::EveryPod,
            ..Reading::default()
        }
    },
    // The Job controller creates the Pods, for Jobs named `<JobSet>-<replicated job>-<index>`.
    refusal_events: |name, job_set| {
        let jobs = job_set["spec"]["replicatedJobs"].as_array().into_iter().flatten();
        let prefixes = jobs.filter_map(|job| Some(format!("{name}-{}-", job["name"].as_str()?)));
        EventSource {
            reasons: &["FailedCreate"],
            children: Some(("Job", prefixes.collect())),
        }
    },
    ..UNKNOWN
};
