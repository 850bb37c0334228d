//! A DaskJob: a runner Pod, and a cluster of a scheduler and workers that lives as long as the runner.

use taskaction_lifecycle::members::{Needs, Primary, Reading};

use crate::{
    cel::Rules,
    kind::{EventSource, Kind, UNKNOWN},
};

pub static KIND: Kind = Kind {
    group: "kubernetes.dask.org",
    names: &["DaskJob"],
    // It has Pod specs without metadata. Its operator copies the DaskJob's own metadata to every Pod.
    pod_metadata: |_| vec!["/metadata".to_owned()],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.jobStatus == 'Successful'",
        "self.status.jobStatus == 'Failed'",
        "self.status.jobStatus == 'Running'",
    )),
    // The runner, the scheduler and a worker.
    reading: |_| Reading {
        needs: Needs::AtLeast(3),
        ..Reading::default()
    },
    primary_pod: |_| Some((Primary::GivesOutcome, |name| name.ends_with("-runner"))),
    unreported_template: Some("/spec/job"),
    // The scheduler and each worker are Deployments.
    refusal_events: |name, _| {
        let prefixes = vec![format!("{name}-scheduler-"), format!("{name}-default-worker-")];
        EventSource {
            reasons: &["FailedCreate"],
            children: Some(("ReplicaSet", prefixes)),
        }
    },
    ..UNKNOWN
};
