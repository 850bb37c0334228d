//! Kubernetes' own Job.

use crate::{
    cel::Rules,
    kind::{Kind, UNKNOWN},
};

pub static KIND: Kind = Kind {
    group: "batch",
    names: &["Job"],
    owns_its_pods: true,
    rules: Some(Rules::new(
        "self.status.conditions.exists(c, c.type in ['Complete'] && c.status == 'True')",
        "self.status.conditions.exists(c, c.type in ['Failed'] && c.status == 'True')",
        // `active` is of no use here, because it also counts Pods that cannot start.
        "self.status.ready > 0 || self.status.succeeded > 0 || self.status.failed > 0",
    )),
    // Before Kubernetes 1.31 a Job is `Failed` while its Pods are still terminating.
    live_pods: |job| {
        Some(
            ["active", "terminating"]
                .iter()
                .filter_map(|it| job["status"][it].as_i64())
                .sum(),
        )
    },
    failed_pods: |job| job["status"]["failed"].as_u64().unwrap_or(0).try_into().ok(),
    // The Job controller deletes the Pods that are running. Those that have finished keep their logs.
    stops_by_deadline: true,
    ..UNKNOWN
};
