//! The engines' objects and links. `tests/interop/test_engines.py` captured the templates from the real SDK.

use data_encoding::BASE64;
use serde_json::{Value, json};
use taskaction_api::Timestamp;
use taskaction_lifecycle::Run;

use super::{encoded, task_of};
use crate::{
    engine::{self, LinkSources},
    pod::Lookups,
    runner::Runner,
    task::FlyteTask,
};

fn task(task_type: &str, template: Vec<u8>, plugins: &Value) -> FlyteTask {
    task_of(
        template,
        json!({"plugins": plugins}),
        json!({}),
        json!({"taskType": task_type, "interruptible": true}),
    )
    .unwrap()
}

fn build(task: &FlyteTask) -> Result<Value, String> {
    let Runner::Engine(engine) = Runner::by_config(task) else {
        panic!("{} has no engine", task.task_type)
    };
    let run = Run {
        attempt: 1,
        name: "r1-a0-0".to_owned(),
        ..Run::default()
    };
    engine
        .build(task, &run, &Lookups::default(), Timestamp::UNIX_EPOCH)
        .map_err(|fault| fault.message)
}

fn with_custom(task_type: &str, custom: &Value, plugins: &Value) -> Result<Value, String> {
    let container = json!({"image": "own", "args": ["a0", "two words"]});
    build(&task(
        task_type,
        encoded(json!({"container": container, "custom": custom, "taskTypeVersion": 1})),
        plugins,
    ))
}

/// `expected` has JSON pointers below the object's `spec` as its keys. Null stands for an absent field.
#[track_caller]
fn assert_has(object: &Value, expected: &Value) {
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(
            object["spec"].pointer(pointer).unwrap_or(&Value::Null),
            value,
            "{pointer}"
        );
    }
}

#[test]
fn each_template_of_the_sdk_becomes_its_engines_object() {
    let clustered = json!({
        "/replicatedJobs/0/template/spec/completions": 2,
        "/replicatedJobs/0/template/spec/template/spec/subdomain": "r1-a0-0",
        "/replicatedJobs/0/template/spec/template/spec/containers/0/args/0": "clustered",
        "/failurePolicy": null,
    });
    let pytorch = json!({
        "/pytorchReplicaSpecs/Master": null,
        "/pytorchReplicaSpecs/Worker/replicas": 2,
        "/pytorchReplicaSpecs/Worker/template/spec/containers/0/name": "pytorch",
        "/elasticPolicy": {"rdzvBackend": "c10d", "minReplicas": 2, "maxReplicas": 2, "nProcPerNode": 1, "maxRestarts": 0},
        "/runPolicy": {"cleanPodPolicy": "None", "activeDeadlineSeconds": 900},
    });
    let ray = json!({
        "/runtimeEnvYAML": "env_vars:\n  COLOUR: green\n",
        "/rayClusterSpec/headGroupSpec/rayStartParams/num-cpus": "0",
        "/rayClusterSpec/headGroupSpec/template/spec/containers/0/args": null,
        "/rayClusterSpec/workerGroupSpecs/0/maxReplicas": 1,
        "/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources/limits": {"cpu": "1", "memory": "3Gi"},
        "/submitterPodTemplate/spec/containers/0/image": "testbed.invalid/engines:1",
    });
    let spark = json!({
        "/type": "Python",
        "/arguments/0": "a0",
        "/executor/instances": 1,
        "/driver/memory": "600m",
        "/driver/serviceAccount": "spark",
        "/driver/template/spec/containers/0/name": "spark-kubernetes-driver",
        "/sparkConf/spark.kubernetes.executor.podNamePrefix": "r1-a0-0",
    });
    for (task_type, kind, template, expected) in [
        (
            "clustered-task",
            "JobSet",
            include_str!("captured/clustered.base64"),
            clustered,
        ),
        (
            "pytorch",
            "PyTorchJob",
            include_str!("captured/pytorch.base64"),
            pytorch,
        ),
        ("ray", "RayJob", include_str!("captured/ray.base64"), ray),
        (
            "spark",
            "SparkApplication",
            include_str!("captured/spark.base64"),
            spark,
        ),
    ] {
        let object = build(&task(
            task_type,
            BASE64.decode(template.trim().as_bytes()).unwrap(),
            &json!({}),
        ))
        .unwrap();
        assert_eq!(object["kind"], kind);
        assert_has(&object, &expected);
    }
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    for (task_type, custom, words) in [
        (
            "clustered-task",
            json!({"replicas": 0, "nprocPerNode": 1}),
            "1 to 100000 replicas",
        ),
        (
            "clustered-task",
            json!({"replicas": 1, "nprocPerNode": 1, "failurePolicy": {"maxRestarts": -1}}),
            "failurePolicy.maxRestarts",
        ),
        ("pytorch", json!({"workerReplicas": {}}), "at least one worker"),
        ("ray", json!({"runtimeEnvYaml": ""}), "needs a ray_cluster"),
        ("ray", json!({"rayCluster": {}, "runtimeEnv": "?"}), "runtime_env"),
        (
            "ray",
            json!({"rayCluster": {"headGroupSpec": {"k8sPod": {"podSpec": {"containers": 1}}}}}),
            "a group's Pod spec",
        ),
        ("spark", json!({"sparkConf": {}}), "mainApplicationFile"),
        (
            "dask",
            json!({"workers": {"numberOfWorkers": "many"}}),
            "workers.numberOfWorkers",
        ),
    ] {
        let refusal = with_custom(task_type, &custom, &json!({})).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    let refusal = with_custom(
        "ray",
        &json!({"rayCluster": {}}),
        &json!({"ray": {"submissionMode": "Interactive"}}),
    );
    assert!(refusal.unwrap_err().contains("plugins.ray.submissionMode"));
}

#[test]
fn a_ray_group_adds_to_the_tasks_pod_and_keeps_what_the_platform_requires() {
    let on = |key: &str| json!({"key": key, "operator": "Exists"});
    let affinity = |keys: &[&str]| {
        let terms = json!([{"matchExpressions": keys.iter().map(|key| on(key)).collect::<Value>()}]);
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
    };
    let containers = json!([{"name": "ray-worker", "resources": {"limits": {"nvidia.com/gpu": "1"}}}, {"name": "extra", "image": "x"}]);
    let own = json!({"containers": containers, "affinity": affinity(&["fast"]), "imagePullSecrets": [{"name": "pull"}]});
    let group = json!({"group_name": "gpu", "replicas": 2, "min_replicas": 5, "k8s_pod": {"pod_spec": own, "metadata": {"labels": {"own": "yes"}}}});
    let head = json!({"k8s_pod": {"pod_spec": {"containers": [], "imagePullSecrets": [{"name": "pull"}]}}});
    let cluster = json!({"head_group_spec": head, "worker_group_spec": [group], "autoscaler_options": {"upscaling_mode": "UPSCALING_MODE_AGGRESSIVE"}});
    let plugins = json!({
        "k8s": {"default-affinity": affinity(&["ours"]), "add-tolerations-for-extended-resources": ["nvidia.com/gpu"]},
        "ray": {"enableIngress": false, "logsSidecar": {"name": "logs"}, "defaults": {"workerNode": {"startParameters": {"a": "b"}}}},
    });
    let object = with_custom(
        "ray",
        &json!({"ray_cluster": cluster, "runtime_env": BASE64.encode(b"{\"pip\": []}")}),
        &plugins,
    )
    .unwrap();
    let terms = "/rayClusterSpec/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    assert_has(
        &object,
        &json!({
            "/entrypoint": "a0 'two words'",
            "/runtimeEnvYAML": "{\"pip\":[]}",
            "/submitterPodTemplate/spec/imagePullSecrets/0/name": "pull",
            "/submitterPodTemplate/spec/containers/1": null,
            "/rayClusterSpec/autoscalerOptions": {"upscalingMode": "Aggressive"},
            "/rayClusterSpec/headGroupSpec/enableIngress": false,
            "/rayClusterSpec/headGroupSpec/template/spec/containers/1/volumeMounts": [{"name": "system-ray-state", "mountPath": "/tmp/ray", "readOnly": true}],
            "/rayClusterSpec/workerGroupSpecs/0/minReplicas": 2,
            "/rayClusterSpec/workerGroupSpecs/0/rayStartParams": {"a": "b", "disable-usage-stats": "true", "node-ip-address": "$MY_POD_IP"},
            "/rayClusterSpec/workerGroupSpecs/0/template/metadata/labels/own": "yes",
            "/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/image": "own",
            "/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/1/name": "extra",
            "/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/0/key": "nvidia.com/gpu",
            terms: [{"matchExpressions": [on("ours")]}, {"matchExpressions": [on("fast"), on("ours")]}],
        }),
    );
}

#[test]
fn sparks_settings_come_from_the_platform_its_features_and_the_task() {
    let conf = json!({"spark.flyte.fast.enabled": "TRUE", "spark.flyte.other.enabled": "true", "spark.driver.cores": "2", "shared": "task"});
    let own = json!({"podSpec": {"containers": [{"name": "primary", "workingDir": "/own"}]}, "primaryContainerName": "primary"});
    let custom =
        json!({"mainClass": "Main", "applicationType": "SCALA", "sparkConf": conf, "executorPod": own});
    let spark = json!({"spark-config-default": {"shared": "platform"}, "features": [{"name": "fast", "spark-config": {"speed": "11"}}]});
    let mut plugins = json!({"spark": spark, "k8s": {"interruptible-tolerations": [{"key": "spot"}]}});
    assert_has(
        &with_custom("spark", &custom, &plugins).unwrap(),
        &json!({
            "/type": "Scala",
            "/sparkConf/shared": "task",
            "/sparkConf/speed": "11",
            "/sparkConf/spark.flyte.fast.enabled": null,
            "/sparkConf/spark.flyte.other.enabled": "true",
            "/sparkConf/spark.kubernetes.driver.limit.cores": "2",
            "/driver/cores": 2,
            "/driver/tolerations": null,
            "/executor/tolerations/0/key": "spot",
            "/executor/template/spec/containers/0/name": "spark-kubernetes-executor",
            "/executor/template/spec/containers/0/workingDir": "/own",
            "/executor/template/spec/containers/0/image": "own",
        }),
    );
    plugins["spark"]["enable-pod-template"] = false.into();
    assert_has(
        &with_custom("spark", &custom, &plugins).unwrap(),
        &json!({"/executor/template": null, "/executor/serviceAccount": null}),
    );
}

#[test]
fn a_pytorch_job_that_is_not_elastic_has_a_master() {
    let common = json!({"replicas": 3, "image": "big", "restartPolicy": "RESTART_POLICY_ON_FAILURE", "resources": {"requests": [{"name": "CPU", "value": "8"}]}});
    let custom =
        json!({"workerReplicas": {"replicas": 9, "common": common}, "runPolicy": {"cleanPodPolicy": 2}});
    assert_has(
        &with_custom("pytorch", &custom, &json!({})).unwrap(),
        &json!({
            "/pytorchReplicaSpecs/Master/replicas": 1,
            "/pytorchReplicaSpecs/Master/template/spec/containers/0/image": "own",
            "/pytorchReplicaSpecs/Worker/replicas": 3,
            "/pytorchReplicaSpecs/Worker/restartPolicy": "OnFailure",
            "/pytorchReplicaSpecs/Worker/template/spec/containers/0/resources/limits/cpu": "8",
            "/runPolicy": {"cleanPodPolicy": "All"},
        }),
    );
}

#[test]
fn dasks_scheduler_serves_its_dashboard_under_the_path_of_the_configured_link() {
    let link = json!({"linkType": "dashboard", "templateUris": ["https://host/dask/{{.namespace}}/{{.generatedName}}/status"]});
    let object = with_custom(
        "dask",
        &json!({"workers": {}}),
        &json!({"dask": {"logs": {"templates": [link]}}}),
    )
    .unwrap();
    assert_has(
        &object,
        &json!({"/cluster/spec/scheduler/spec/containers/0/args": ["dask", "scheduler", "--dashboard-prefix", "/dask/flyte/r1-a0-0"]}),
    );
}

#[test]
fn dashboards_are_linked_only_while_they_exist() {
    let plugins = json!({
        "ray": {"dashboardURLTemplate": {"templateUris": ["ray"]}},
        "spark": {"spark-history-server-url": "https://history", "logs": {"mixed": {"kubernetes-enabled": false}}},
    });
    let settings = task("ray", encoded(json!({"container": {}})), &plugins).settings;
    let of_spark = [
        ("/applicationState/state", "RUNNING"),
        ("/sparkApplicationId", "s1"),
        ("/driverInfo/webUIIngressAddress", "ui"),
    ];
    let of_ray = [("/dashboardURL", "head:8265"), ("/jobStatus", "RUNNING")];
    for (plugin, status, has_ended, expected) in [
        ("ray", &of_ray[..1], false, ""),
        ("ray", &of_ray[..], false, "ray"),
        ("ray", &of_ray[..], true, ""),
        ("spark", &of_spark[1..], false, ""),
        ("spark", &of_spark[..], false, "https://ui"),
        ("spark", &of_spark[..], true, "https://history/history/s1"),
    ] {
        let status: Vec<_> = status
            .iter()
            .map(|(pointer, value)| (*pointer, (*value).to_owned()))
            .collect();
        let sources = LinkSources {
            plugins: &settings.files.plugins,
            workload: "w",
            main_pod: "p",
            pods: vec!["p"],
            status: &status,
            has_ended,
        };
        let templates = (engine::named(plugin).unwrap().links)(&sources)
            .into_iter()
            .flat_map(|set| set.templates);
        assert_eq!(
            templates
                .flat_map(|template| template.template_uris)
                .collect::<String>(),
            expected,
            "{plugin}"
        );
    }
}
