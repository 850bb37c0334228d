use serde_json::{Value, json};

use super::job::to_action;

/// A Job as `kubectl get` prints it, with `changes` at JSON pointers.
fn job(changes: &[(&str, Value)]) -> Value {
    let labels = json!({"job-name": "a", "controller-uid": "u", "team": "ml"});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a"}]});
    let mut job = json!({
        "metadata": {"name": "a", "uid": "u"},
        "spec": {"selector": {"matchLabels": {"controller-uid": "u"}}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    for (pointer, value) in changes {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        job.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    job
}

fn policy(rules: &[Value]) -> (&'static str, Value) {
    ("/spec/podFailurePolicy", json!({"rules": rules}))
}

fn rule(action: &str, operator: &str, values: &[i32]) -> Value {
    json!({"action": action, "onExitCodes": {"operator": operator, "values": values}})
}

#[test]
fn what_a_template_can_say_is_translated() {
    let rules = [
        rule("Count", "In", &[1]),
        rule("Ignore", "In", &[1, 75]),
        rule("FailJob", "NotIn", &(3..=255).collect::<Vec<_>>()),
    ];
    let disruptions = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let labels = json!({"batch.kubernetes.io/job-name": "a", "job-name": "a", "team": "ml"});
    for (change, pointer, expected) in [
        (("/spec/backoffLimit", Value::Null), "/retries", json!(6)),
        (("/spec/backoffLimit", json!(0)), "/retries", json!(0)),
        (
            ("/spec/activeDeadlineSeconds", json!(90)),
            "/deadline",
            json!("1m30s"),
        ),
        (("/spec/suspend", json!(true)), "/suspend", json!(true)),
        (
            ("/spec/managedBy", json!("kubernetes.io/job-controller")),
            "/template/metadata/labels",
            labels,
        ),
        (
            ("/spec/manualSelector", json!(true)),
            "/template/metadata/labels/controller-uid",
            json!("u"),
        ),
        (policy(&[disruptions]), "/retries", json!(6)),
        (
            policy(&rules),
            "/onExitCodes",
            json!([{"values": [75], "action": "Ignore"}, {"values": [2], "action": "Fail"}]),
        ),
    ] {
        let (action, _) = to_action(&job(std::slice::from_ref(&change))).unwrap();
        assert_eq!(action["spec"].pointer(pointer), Some(&expected), "{change:?}");
        assert_eq!(action["metadata"], json!({"name": "a"}));
    }
}

#[test]
fn only_independent_shards_become_an_array() {
    let indexed = [
        ("/spec/completionMode", json!("Indexed")),
        ("/spec/completions", json!(5)),
        ("/spec/backoffLimitPerIndex", json!(2)),
        ("/spec/maxFailedIndexes", json!(1)),
    ];
    let convert = |change| to_action(&job(&[&indexed[..], &[change]].concat())).unwrap().0["spec"].take();
    let spec = convert(policy(&[rule("FailIndex", "In", &[2])]));
    assert_eq!(
        spec["array"],
        json!({"count": 5, "parallelism": 1, "maxFailures": 1})
    );
    assert_eq!(
        [&spec["retries"], &spec["onExitCodes"][0]["action"]],
        [&json!(2), &json!("Fail")]
    );
    for change in [
        policy(&[rule("FailJob", "In", &[2])]),
        ("/spec/backoffLimit", json!(9)),
        ("/spec/successPolicy", json!({})),
    ] {
        assert!(convert(change)["resource"].is_object());
    }
}

#[test]
fn anything_else_stays_a_job_with_its_fields_and_its_label() {
    let on_failure = || ("/spec/template/spec/restartPolicy", json!("OnFailure"));
    let two = || {
        (
            "/spec/template/spec/containers",
            json!([{"name": "a"}, {"name": "b"}]),
        )
    };
    for changes in [
        vec![("/spec/completions", json!(3))],
        vec![("/spec/parallelism", json!(0))],
        vec![("/spec/completionMode", json!("Indexed"))],
        vec![("/spec/managedBy", json!("kueue.x-k8s.io/multikueue"))],
        vec![("/spec/fieldOfANewerKubernetes", json!(1))],
        vec![
            ("/spec/activeDeadlineSeconds", json!(9)),
            ("/spec/suspend", json!(true)),
        ],
        vec![
            on_failure(),
            (
                "/spec/template/spec/volumes",
                json!([{"name": "v", "emptyDir": {}}]),
            ),
        ],
        vec![on_failure(), two()],
        vec![policy(&[rule("FailJob", "In", &[2])]), two()],
        vec![policy(&[
            json!({"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}),
        ])],
        vec![("/metadata/labels", json!({"kueue.x-k8s.io/queue-name": "q"}))],
    ] {
        let (action, remarks) = to_action(&job(&changes)).unwrap();
        let manifest = &action["spec"]["resource"]["manifest"];
        let (pointer, value) = &changes[0];
        assert_eq!(manifest.pointer(pointer), Some(value), "{action}");
        assert_eq!(
            manifest["spec"]["template"]["metadata"]["labels"]["job-name"],
            "a"
        );
        assert!(remarks[0].1.contains("stays a Job"), "{remarks:?}");
    }
}

#[test]
fn what_neither_can_do_is_refused() {
    let reads = |label: &str| {
        let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{label}']")}});
        (
            "/spec/template/spec/containers/0/env",
            json!([{"name": "A", "valueFrom": source}]),
        )
    };
    for (changes, words) in [
        (
            vec![("/metadata/annotations", json!({"helm.sh/hook": "pre-install"}))],
            "A Helm hook",
        ),
        (
            vec![(
                "/metadata/annotations",
                json!({"argocd.argoproj.io/hook": "PreSync"}),
            )],
            "GitOps",
        ),
        (
            vec![reads("batch.kubernetes.io/controller-uid")],
            "controller-uid",
        ),
        (
            vec![reads("job-name"), ("/metadata", json!({"generateName": "a-"}))],
            "metadata.name",
        ),
        (
            vec![
                ("/spec/completionMode", json!("Indexed")),
                ("/spec/template/spec/subdomain", json!("s")),
            ],
            "DNS",
        ),
        (
            vec![("/spec/template/spec/restartPolicy", Value::Null)],
            "Never or OnFailure",
        ),
    ] {
        let (_, why) = to_action(&job(&changes)).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}
