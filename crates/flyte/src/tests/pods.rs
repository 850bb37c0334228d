mod secrets;

use serde_json::{Value, json};

use super::{encoded, message, task, task_of};
use crate::{
    pod::{self, Draft, Lookups, variables::Variables},
    task::FlyteTask,
};

fn build(task: &FlyteTask, lookups: &Lookups) -> Result<Value, String> {
    Draft::new(task, 2)
        .and_then(|draft| pod::build(task, 2, draft, lookups))
        .map_err(|fault| fault.message)
}

fn pod_of(template: Value, k8s: &Value) -> Value {
    build(
        &task(template, json!({"plugins": {"k8s": k8s}})),
        &Lookups::default(),
    )
    .unwrap()
}

fn k8s_pod(spec: &Value) -> Value {
    json!({"k8sPod": {"podSpec": spec, "metadata": {"labels": {"team": "pod", "own": "yes"}}}, "config": {"primary_container_name": "main"}})
}

fn env(container: &Value) -> Vec<String> {
    let text = |it: &Value| {
        format!(
            "{}={}",
            it["name"].as_str().unwrap(),
            it["value"].as_str().unwrap_or("<ref>")
        )
    };
    container["env"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn a_container_task_becomes_flytes_pod() {
    let template = json!({
        "id": {"project": "tp", "domain": "td", "name": "_my env.task!", "version": "v"},
        "container": {"image": "i", "args": ["{{.outputPrefix}}"], "env": [{"key": "OWN", "value": "{{.input}}"}]},
        "securityContext": {"runAs": {"k8sServiceAccount": "trainer"}, "secrets": [{"key": "my_key"}]},
    });
    let config = json!({"plugins": {"k8s": {"default-env-vars": [{"D": "1"}], "default-env-from-secrets": ["s"], "default-labels": {"team": "default"}}}});
    let changes = json!({"envVars": {"RUN_NAME": "forged", "E": "1"}});
    let mut pod = build(
        &task_of(encoded(template), config, json!({}), changes).unwrap(),
        &Lookups::default(),
    )
    .unwrap();
    let expected_env = "OWN={{.input}} FLYTE_INTERNAL_EXECUTION_ID=r1 FLYTE_INTERNAL_EXECUTION_PROJECT=p FLYTE_INTERNAL_EXECUTION_DOMAIN=d \
        _F_PN=<ref> FLYTE_ATTEMPT_NUMBER=1 FLYTE_INTERNAL_TASK_PROJECT=tp FLYTE_INTERNAL_TASK_DOMAIN=td \
        FLYTE_INTERNAL_TASK_NAME=_my env.task! FLYTE_INTERNAL_TASK_VERSION=v FLYTE_INTERNAL_PROJECT=tp FLYTE_INTERNAL_DOMAIN=td \
        FLYTE_INTERNAL_NAME=_my env.task! FLYTE_INTERNAL_VERSION=v ACTION_NAME=a0 E=1 RUN_NAME=r1 _U_ORG_NAME=local \
        _U_RUN_BASE=s3://b/p/d/r1/ D=1";
    assert_eq!(env(&pod["spec"]["containers"][0]).join(" "), expected_env);
    pod["spec"]["containers"][0]
        .as_object_mut()
        .unwrap()
        .remove("env");
    let size = json!({"cpu": "1000m", "memory": "1024Mi"});
    let container = json!({
        "name": "r1-a0-1", "image": "i", "args": ["s3://b/xt/p/d/r1/a0/2"], "resources": {"requests": size, "limits": size},
        "envFrom": [{"secretRef": {"name": "s", "optional": true}}], "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let spec = json!({"containers": [container], "enableServiceLinks": false, "restartPolicy": "Never", "serviceAccountName": "trainer"});
    let labels = json!({
        "organization": "flyte", "project": "p", "domain": "d", "run": "r1", "action": "a0", "attempt": "2",
        "task-name": "xmy-env.taskx", "team": "action", "inject-flyte-secrets": "true",
    });
    let annotations = json!({
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "primary_container_name": "r1-a0-1",
        "flyte.secrets/s0": "nnsxsoraejwxsx2lmv3secq",
    });
    assert_eq!(
        (&pod["spec"], &pod["metadata"]),
        (&spec, &json!({"labels": labels, "annotations": annotations}))
    );
}

#[test]
fn command_line_variables() {
    let task = task(json!({"type": "python"}), json!({}));
    let primitive = |kind: &str, value: Value| json!({"scalar": {"primitive": {kind: value}}});
    let inputs = message(json!({"literals": {
        "Text": primitive("stringValue", json!("$1 {{.input}}")),
        "list": {"collection": {"literals": [primitive("floatValue", json!(1e21)), primitive("floatValue", json!(0.5)), primitive("boolean", json!(true))]}},
        "when": primitive("datetime", json!("2030-01-01T00:00:00.5Z")),
        "span": primitive("duration", json!("5s")),
        "packed": {"scalar": {"binary": {"tag": "msgpack", "value": "gaFhkgEC"}}},
        "none": {"scalar": {"noneType": {}}},
    }}));
    for (attempt, word, expected) in [
        (
            1,
            "{{.input}} {{ $INPUTPREFIX }}",
            Some("s3://b/in/inputs.pb s3://b/in"),
        ),
        (1, "{{.prevCheckpointPrefix}}", Some("\"\"")),
        (
            2,
            "{{.prevCheckpointPrefix}}",
            Some("s3://b/xt/p/d/r1/a0/1/_flytecheckpoints"),
        ),
        (
            2,
            "{{.perRetryUniqueKey}}/{{.namespace}}/{{.runName}}",
            Some("r1_a0_1/flyte/{{.runName}}"),
        ),
        (1, "{{.Inputs.Text}}", Some("$1 {{.input}}")),
        (
            1,
            "{{.inputs.list}} {{.inputs.span}}",
            Some("[1e+21,0.5,true] seconds:5"),
        ),
        (
            1,
            "{{.inputs.when}} {{.inputs.packed}}",
            Some("2030-01-01T00:00:00.5Z map[a:[1 2]]"),
        ),
        (1, "{{.inputs.text}}", None),
        (1, "{{.inputs.none}}", None),
    ] {
        assert_eq!(
            Variables::new(&task, attempt, Some(&inputs))
                .render(word)
                .ok()
                .as_deref(),
            expected,
            "{word}"
        );
    }
}

#[test]
fn only_the_primary_container_gets_default_resources() {
    let main = json!({"name": "main", "resources": {"requests": {"cpu": "4", "gpu": "1"}, "limits": {"cpu": "2"}}, "ports": [{"containerPort": 80}]});
    let side = json!({"name": "side", "resources": {"requests": {"cpu": "1"}}, "unknownField": 1});
    let pod = pod_of(
        k8s_pod(&json!({"containers": [side, main]})),
        &json!({"default-memory": "1Gi"}),
    );
    let containers = &pod["spec"]["containers"];
    let size = json!({"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1"});
    assert_eq!(
        containers[1]["resources"],
        json!({"requests": size, "limits": size})
    );
    assert_eq!(
        containers[0]["resources"],
        json!({"requests": {"cpu": "1"}, "limits": {}})
    );
    assert_eq!(
        (
            &containers[1]["ports"][0]["containerPort"],
            containers[0].get("unknownField")
        ),
        (&json!(80), None)
    );
    assert_eq!(
        (
            &pod["metadata"]["labels"]["own"],
            &pod["metadata"]["labels"]["team"]
        ),
        (&json!("yes"), &json!("action"))
    );
    assert_eq!(pod["metadata"]["annotations"]["primary_container_name"], "main");
}

#[test]
fn accelerators_choose_their_resource_and_nodes() {
    const NODES: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions";
    for (accelerator, resource, expected) in [
        (
            json!({"device": "l40s"}),
            "nvidia.com/gpu",
            vec!["accelerator In nvidia-l40s"],
        ),
        (
            json!({"device": "A100", "partitionSize": "2g.10gb"}),
            "nvidia.com/gpu",
            vec![
                "accelerator In nvidia-tesla-a100",
                "gpu-partition-size In 2g.10gb",
            ],
        ),
        (
            json!({"device": "mine", "unpartitioned": true}),
            "nvidia.com/gpu",
            vec!["accelerator In my-label", "gpu-partition-size DoesNotExist "],
        ),
        (
            json!({"device": "V5E", "deviceClass": "GOOGLE_TPU"}),
            "google.com/tpu",
            vec!["gke-tpu-accelerator In tpu-v5-lite-podslice"],
        ),
        (
            json!({"device": "odd", "deviceClass": "AMD_GPU"}),
            "example.com/amd",
            vec!["accelerator In odd"],
        ),
    ] {
        let container = json!({"resources": {"requests": [{"name": "GPU", "value": "2"}, {"name": "CPU", "value": "0"}]}});
        let k8s = json!({"accelerator-devices": {"MINE": "my-label"}, "accelerator-device-classes": {"amd_gpu": {"resource-name": "example.com/amd"}}});
        let pod = pod_of(
            json!({"container": container, "extendedResources": {"gpuAccelerator": accelerator}}),
            &k8s,
        );
        let describe = |it: &Value| {
            let [key, operator, value] =
                [&it["key"], &it["operator"], &it["values"][0]].map(|text| text.as_str().unwrap_or(""));
            format!("{} {operator} {value}", key.rsplit('/').next().unwrap())
        };
        assert_eq!(
            pod.pointer(NODES)
                .unwrap()
                .as_array()
                .unwrap()
                .iter()
                .map(describe)
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"][resource], "2");
        assert_eq!(pod["spec"]["tolerations"][0]["effect"], "NoSchedule");
        assert_eq!(
            pod["metadata"]["labels"]
                .get("platform.union.ai/gpu-partition-slices")
                .is_some(),
            accelerator.get("partitionSize").is_some()
        );
    }
}

#[test]
fn the_runs_interruptible_wins_and_no_template_escapes_it() {
    let spot = |operator| json!({"key": "spot", "operator": operator});
    let config = json!({"plugins": {"k8s": {
        "interruptible-tolerations": [{"key": "spot"}], "interruptible-node-selector": {"pool": "spot"},
        "interruptible-node-selector-requirement": spot("Exists"), "non-interruptible-node-selector-requirement": spot("DoesNotExist"),
    }}});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, {}]}}});
    let pod_template = Some(serde_json::from_value(json!({"spec": {"affinity": affinity}})).unwrap());
    let lookups = Lookups {
        pod_template,
        ..Lookups::default()
    };
    for (own, of_the_run, interruptible) in [
        (false, Some(true), true),
        (true, Some(false), false),
        (true, None, true),
        (false, None, false),
    ] {
        let template = encoded(json!({"container": {}, "metadata": {"interruptible": own}}));
        let pod = build(
            &task_of(
                template,
                config.clone(),
                json!({}),
                json!({"interruptible": of_the_run}),
            )
            .unwrap(),
            &lookups,
        )
        .unwrap();
        let term = json!({"matchExpressions": [spot(if interruptible { "Exists" } else { "DoesNotExist" })]});
        assert_eq!(
            pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"],
            json!([term, term])
        );
        assert_eq!(
            [&pod["spec"]["nodeSelector"], &pod["spec"]["tolerations"]].map(|it| !it.is_null()),
            [interruptible; 2]
        );
    }
}

#[test]
fn a_pod_is_laid_over_its_template() {
    let layer = |name: &str| json!({"name": name, "image": "template", "args": [name], "workingDir": format!("/{name}")});
    let spec = json!({"priorityClassName": "low", "nodeSelector": {"a": "1", "b": "1"}, "containers": [layer("default"), layer("primary"), layer("side"), layer("unused")]});
    let pod_template = Some(
        serde_json::from_value(json!({"metadata": {"labels": {"t": "1", "own": "no"}}, "spec": spec}))
            .unwrap(),
    );
    let own = json!({"nodeSelector": {"b": "2"}, "containers": [{"name": "main", "image": "own", "args": ["own"]}, {"name": "side"}]});
    let pod = build(
        &task(k8s_pod(&own), json!({})),
        &Lookups {
            pod_template,
            ..Lookups::default()
        },
    )
    .unwrap();
    let summary: Vec<_> = pod["spec"]["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["image"], it["args"], it["workingDir"]]))
        .collect();
    assert_eq!(
        summary,
        [
            json!(["main", "own", ["default", "primary", "own"], "/primary"]),
            json!(["side", "template", ["default", "side"], "/side"])
        ]
    );
    assert_eq!(
        (&pod["spec"]["nodeSelector"], &pod["spec"]["priorityClassName"]),
        (&json!({"a": "1", "b": "2"}), &json!("low"))
    );
    assert_eq!(
        (&pod["metadata"]["labels"]["t"], &pod["metadata"]["labels"]["own"]),
        (&json!("1"), &json!("yes"))
    );
}

#[test]
fn copilot_surrounds_a_raw_container_and_gets_no_key_on_its_command_line() {
    let variables = json!({"variables": [{"key": "x"}]});
    let template = json!({"container": {"dataConfig": {"enabled": true, "format": "YAML"}}, "interface": {"inputs": variables, "outputs": variables}});
    let with = |copilot: Value| {
        let config = json!({"plugins": {"k8s": {"co-pilot": copilot}}, "storage": {"stow": {"config": {"secret_key": "hunter2"}}}});
        build(&task(template.clone(), config), &Lookups::default())
    };
    assert!(
        with(json!({}))
            .unwrap_err()
            .contains("storage-config-secret-name")
    );
    let pod = with(json!({"storage-config-secret-name": "store"})).unwrap();
    let [uploader, downloader] = [0, 1].map(|index| &pod["spec"]["initContainers"][index]);
    assert_eq!(
        (&uploader["name"], &uploader["restartPolicy"]),
        (&json!("flyte-copilot-uploader"), &json!("Always"))
    );
    let args = "download --from-remote s3://b/in/inputs.pb --to-output-prefix s3://b/xt/p/d/r1/a0/2 --to-local-dir /var/flyte/inputs \
        --format YAML --file-input-layout DIRECT --input-interface CgMKAXg=";
    assert_eq!(downloader["args"], json!(args.split(' ').collect::<Vec<_>>()));
    assert_eq!(
        pod["spec"]["containers"][0]["volumeMounts"][1],
        json!({"name": "flyte-outputs", "mountPath": "/var/flyte/outputs"})
    );
    assert!(pod["spec"]["terminationGracePeriodSeconds"] == 3600 && !pod.to_string().contains("hunter2"));
}

#[test]
fn shared_memory_and_the_sidecar_types() {
    let memory = json!({"sharedMemory": {"mountName": "shm", "mountPath": "/dev/shm", "sizeLimit": "1Gi"}});
    let pod = pod_of(
        json!({"container": {"env": [{"key": "_F_E_VS", "value": "1"}]}, "extendedResources": memory}),
        &json!({}),
    );
    assert_eq!(
        pod["spec"]["volumes"],
        json!([{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}])
    );
    assert_eq!(
        pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"],
        6060
    );
    let spec = json!({"containers": [{"name": "main"}]});
    for template in [
        json!({"custom": {"podSpec": spec, "primaryContainerName": "main"}}),
        json!({"custom": spec, "taskTypeVersion": 1, "config": {"primary_container_name": "main"}}),
    ] {
        let task = task_of(
            encoded(template),
            json!({}),
            json!({}),
            json!({"taskType": "sidecar"}),
        )
        .unwrap();
        assert_eq!(
            build(&task, &Lookups::default()).unwrap()["spec"]["containers"][0]["name"],
            "main"
        );
    }
}

#[test]
fn a_template_that_cannot_be_a_pod_says_why() {
    for (template, words) in [
        (json!({"type": "sql"}), "no container or Pod"),
        (
            k8s_pod(&json!({"containers": [{"name": "other"}]})),
            "no container named \"main\"",
        ),
        (
            k8s_pod(&json!({"containers": "main"})),
            "containers: invalid type",
        ),
        (
            k8s_pod(&json!({"containers": [{"name": "main"}], "restartPolicy": "Always"})),
            "restartPolicy",
        ),
        (
            json!({"container": {"resources": {"requests": [{"name": "CPU", "value": "lots"}]}}}),
            "\"lots\" is not a quantity of cpu",
        ),
        (
            json!({"container": {}, "extendedResources": {"sharedMemory": {"mountName": "shm"}}}),
            "shared memory",
        ),
    ] {
        let message = build(&task(template, json!({})), &Lookups::default()).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}
