use serde_json::{Value, json};
use taskaction_flyte::messages::core::TaskTemplate;
use taskaction_testbed::{
    cluster::{Cluster, kubeconfig},
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
    webhook::{Answer, Webhook},
};

use super::{plugin, taskaction};
use crate::{
    Test,
    flyte::rig::{encoded, template},
};

const HELLO: [&str; 3] = ["preview", "-f", "examples/hello.yaml"];

#[tokio::test]
async fn renders_with_no_cluster_and_says_what_it_skipped() -> Test {
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let at =
        |address: &str| kubeconfig(&json!({"server": format!("http://{address}")}), &json!({})).to_string();
    let expected = plugin("/nonexistent", &[&HELLO[..], &["--offline"]].concat(), b"")
        .await?
        .out;
    assert!(expected.contains("name: hello-0"), "{expected}");
    for (source, why) in [
        ("/nonexistent".to_owned(), "no such file"),
        ("/dev/null".to_owned(), "empty kubeconfig"),
        ("Cargo.toml".to_owned(), "not a kubeconfig"),
        (at("127.0.0.1:1"), "unreachable"),
        (at(&silent.local_addr()?.to_string()), "no answer"),
    ] {
        let said = plugin(&source, &HELLO, b"").await?;
        assert!(
            said.code == 0 && said.out == expected && said.err.contains("skipped") && said.err.contains(why),
            "{said:?}"
        );
        assert_eq!(
            plugin(&source, &[&HELLO[..], &["--require-cluster"]].concat(), b"")
                .await?
                .code,
            3
        );
    }
    Ok(())
}

#[tokio::test]
async fn manifests_as_people_save_them_give_one_result_and_mistakes_have_a_line() -> Test {
    let preview =
        async |input: &[u8]| plugin("/nonexistent", &["preview", "--offline", "-f", "-"], input).await;
    let action = manifest("a", &scripted("run"));
    let text = serde_saphyr::to_string(&manifest("a", &scripted("run")))?;
    let stored = action
        .clone()
        .with("metadata.uid", "u")
        .with("metadata.resourceVersion", "1")
        .with("status.attempts", 3);
    let expected = preview(text.as_bytes()).await?.out;
    for saved in [
        format!("\u{FEFF}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        format!("---\n---\nkind: ConfigMap\n---\n{text}---\n").into_bytes(),
        json!({"kind": "List", "items": [{"kind": "Pod"}, stored]})
            .to_string()
            .into_bytes(),
    ] {
        let said = preview(&saved).await?;
        assert!(
            said.code == 0 && said.out == expected && expected.contains("kind: Pod"),
            "{said:?}"
        );
    }
    let head = "apiVersion: flyte.org/v1\nkind: TaskAction\nmetadata: {name: a}\nspec:\n  template: {spec: {containers: [{name: c}]}}\n";
    for (line, complaint) in [
        ("  retrys: 1", "<stdin>:6: spec.retrys: unknown field"),
        ("  retries: -1", "<stdin>:6: spec.retries: must be at least 0"),
        (
            "  timeout: 1d",
            "<stdin>:6: spec.timeout: \"1d\" is not a duration",
        ),
        (
            "  onOutOfMemory: {factor: 101, limit: 1Gi}",
            "<stdin>:6: spec.onOutOfMemory.factor: must be at most 100",
        ),
        ("  targets: ['']", "<stdin>:6: spec.targets[0]: must not be empty"),
        ("  sleep: 1s", "<stdin>:4: spec: set exactly one"),
        (
            "  primaryContainer: \"\\e[2J\"",
            "<stdin>:6: spec.primaryContainer: no container is named \"\u{FFFD}[2J\"",
        ),
    ] {
        let said = preview(format!("{head}{line}").as_bytes()).await?;
        assert!(said.code == 2 && said.err.contains(complaint), "{said:?}");
    }
    assert_eq!(preview("[".repeat(1 << 20).as_bytes()).await?.code, 2);
    assert!(
        plugin("/nonexistent", &["completion", "bash"], b"")
            .await?
            .out
            .contains("--require-cluster")
    );
    Ok(())
}

#[tokio::test]
async fn applies_both_kinds_of_settings() -> Test {
    let folder = tempfile::tempdir()?;
    let config = folder.path().join("flyte.yaml");
    std::fs::write(
        &config,
        "storage: {container: b}\nplugins: {k8s: {default-cpus: 3, default-pod-template-name: base}}",
    )?;
    let spec = json!({
        "runName": "r", "actionName": "a0", "project": "p", "domain": "d", "taskType": "python", "inputUri": "s3://b/in",
        "runOutputBase": "s3://b/r", "taskTemplate": encoded::<TaskTemplate>(template())?, "targets": ["east", "spot"],
    });
    let arguments = format!(
        "preview -n flyte -o json -f - --config examples/values/targets.yaml --flyte-config {}",
        config.display()
    );
    let said = plugin(
        "/nonexistent",
        &arguments.split(' ').collect::<Vec<_>>(),
        manifest("r", &spec).to_string().as_bytes(),
    )
    .await?;
    let pods = serde_json::from_str::<Value>(&said.out)?["items"].take();
    assert_eq!(
        (
            &pods[0]["metadata"]["namespace"],
            &pods[1]["spec"]["nodeSelector"]["pool"]
        ),
        (&json!("batch"), &json!("spot")),
        "{said:?}"
    );
    assert!(
        pods[0]["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "3"
            && said.err.contains("skipped the PodTemplate")
    );
    Ok(())
}

#[tokio::test]
async fn asks_a_cluster_that_has_no_crd_as_the_caller_and_changes_nothing() -> Test {
    let scenario = Scenario::on(Cluster::private(false).await?).await?;
    let _webhook = Webhook::for_secrets(&scenario.cluster, &scenario.namespace, |_| Answer::Allow).await?;
    for (arguments, code, words) in [
        ("-f examples/hello.yaml", 0, "hello on local: accepted"),
        (
            "-f examples/denied.yaml",
            1,
            "denied (Webhook): admission webhook \"policy.example.com\" denied the request: secret \"test1\"",
        ),
        (
            "-f examples/denied.yaml --as nobody",
            0,
            "skipped the dry run (RBAC)",
        ),
    ] {
        let said = taskaction(&scenario, code, &format!("preview {arguments}"), "").await?;
        assert!(
            said.err.contains(words) && said.out.contains("kind: Pod"),
            "{said:?}"
        );
    }
    let job = taskaction(&scenario, 0, "preview -f examples/indexed-job.yaml", "").await?;
    assert!(
        job.err.contains("indexed-job on local: accepted") && job.out.contains("kind: Job"),
        "{job:?}"
    );
    let sleep = taskaction(&scenario, 0, "preview -f examples/sleep.yaml", "").await?;
    assert!(
        sleep.err.contains("sleep: creates no workload") && sleep.out.is_empty(),
        "{sleep:?}"
    );
    assert_eq!(scenario.kubectl("get pods,jobs -o name").await?, "");
    scenario.kubectl("run hello-0 --image=none").await?;
    assert!(
        taskaction(&scenario, 0, "preview -f examples/hello.yaml", "")
            .await?
            .err
            .contains("skipped the dry run (NameTaken)")
    );
    assert!(
        taskaction(&scenario, 3, "why", "")
            .await?
            .err
            .contains("does not have the TaskAction CRD")
    );
    Ok(())
}

#[tokio::test]
async fn prints_exactly_what_the_operator_creates() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = scripted("pending").with("template.metadata.labels.team", "ml");
    let uid = scenario.create("task", &spec).await?["metadata"]["uid"].take();
    let said = taskaction(
        &scenario,
        0,
        "preview -o json -f -",
        &manifest("task", &spec).to_string(),
    )
    .await?;
    let previewed: Value = serde_json::from_str(
        &said
            .out
            .replace("00000000-0000-0000-0000-000000000000", uid.as_str().unwrap()),
    )?;
    let previewed = &previewed["items"][0];
    let live = scenario.object(&scenario.path("pods/task-0"), |_| true).await?;
    for field in [
        "name",
        "namespace",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
    ] {
        assert_eq!(previewed["metadata"][field], live["metadata"][field]);
    }
    for (field, value) in previewed["spec"]["containers"][0].as_object().unwrap() {
        assert_eq!(*value, live["spec"]["containers"][0][field]);
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_check_that_was_skipped_fails_a_preview_that_requires_the_cluster() -> Test {
    let scenario = Scenario::new().await?;
    let good = manifest("a", &scripted("run")).to_string();
    let lacks_account = manifest(
        "a",
        &scripted("run").with("template.spec.serviceAccountName", "absent"),
    )
    .to_string();
    for (flags, action, code) in [
        ("--require-cluster", &good, 0),
        ("--as nobody", &good, 0),
        ("--require-cluster --as nobody", &good, 3),
        ("--require-cluster", &lacks_account, 3),
    ] {
        taskaction(&scenario, code, &format!("preview {flags} -f -"), action).await?;
    }
    Ok(())
}
