use std::{fs, path::Path};

use serde_json::{Value, json};

use super::*;
use crate::cel::RuleMatch::{Failed, Running, Succeeded, Waiting};

#[test]
fn each_well_known_kind_has_its_states() {
    let is = |kind: &str| json!({"conditions": [{"type": "Created", "status": "True"}, {"type": "Failed", "status": "False"}, {"type": kind, "status": "True"}]});
    let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
    let spark = |state| json!({"applicationState": {"state": state}});
    let dask = |state| json!({"jobStatus": state});
    let kubeflow = || [is("Suspended"), is("Running"), is("Succeeded"), is("Failed")];
    for (group, kind, statuses) in [
        (
            "batch",
            "Job",
            [
                json!({"active": 1, "ready": 0}),
                json!({"succeeded": 1}),
                is("Complete"),
                is("Failed"),
            ],
        ),
        (
            "jobset.x-k8s.io",
            "JobSet",
            [
                is("Suspended"),
                json!({"replicatedJobsStatus": [{"ready": 1}]}),
                is("Completed"),
                is("Failed"),
            ],
        ),
        (
            "ray.io",
            "RayJob",
            [
                ray("Initializing", ""),
                ray("Running", "RUNNING"),
                ray("Complete", "SUCCEEDED"),
                ray("Complete", "FAILED"),
            ],
        ),
        (
            "sparkoperator.k8s.io",
            "SparkApplication",
            ["SUBMISSION_FAILED", "RUNNING", "COMPLETED", "FAILED"].map(spark),
        ),
        (
            "kubernetes.dask.org",
            "DaskJob",
            ["ClusterCreated", "Running", "Successful", "Failed"].map(dask),
        ),
        ("kubeflow.org", "PyTorchJob", kubeflow()),
        ("kubeflow.org", "TFJob", kubeflow()),
        ("kubeflow.org", "MPIJob", kubeflow()),
    ] {
        let rules = find(group, kind).rules.clone().unwrap();
        assert_eq!(rules.evaluate(&json!({})), Ok(Waiting), "{kind}");
        assert_eq!(
            statuses.map(|status| rules.evaluate(&json!({"status": status}))),
            [Waiting, Running, Succeeded, Failed].map(Ok),
            "{kind}"
        );
    }
    assert!(find("example.com", "Job").rules.is_none());
}

/// `tests/interop/test_engines.py` captured each status that the real operators wrote during these tasks.
#[test]
fn what_the_real_operators_wrote_is_read_in_order() {
    // Except in a clustered task, the SDK writes its error to storage and exits 0.
    for (engine, group, kind, end_of_a_task_that_raises) in [
        ("clustered", "jobset.x-k8s.io", "JobSet", Failed),
        ("pytorch", "kubeflow.org", "PyTorchJob", Succeeded),
        ("ray", "ray.io", "RayJob", Succeeded),
        ("spark", "sparkoperator.k8s.io", "SparkApplication", Succeeded),
    ] {
        for (case, expected) in [
            ("succeeds", &[Waiting, Running, Succeeded][..]),
            ("raises", &[Waiting, Running, end_of_a_task_that_raises]),
            ("lacks-image", &[Waiting]),
        ] {
            let path = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join(format!("src/kinds/captured/{engine}-{case}.jsonl"));
            let statuses = fs::read_to_string(path).unwrap();
            let rules = find(group, kind).rules.clone().unwrap();
            let read = |line| {
                rules
                    .evaluate(&json!({"status": serde_json::from_str::<Value>(line).unwrap()}))
                    .unwrap()
            };
            let mut states: Vec<_> = statuses.lines().map(read).collect();
            states.dedup();
            assert_eq!(states, expected, "{engine} {case}");
        }
    }
}
