//! A `spark` task as a SparkApplication: a driver for the task's own code, which asks for its executors.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use super::{
    Engine, LinkSet, LinkSources,
    parts::{GroupPod, Parts, primary, set_variables, variable, word_for},
};
use crate::{settings::LinkTemplate, task::bad_task};

pub const ENGINE: Engine = Engine {
    plugin: "spark",
    api_version: "sparkoperator.k8s.io/v1beta2",
    kind: "SparkApplication",
    chart_value: "spark",
    // It is the prefix of the executors' names, of which Spark before 3.4 allows no more.
    name_limit: 47,
    manifest,
    is_main_pod: |suffix| suffix == "-driver",
    main_container: Some("spark-kubernetes-driver"),
    logs: |plugins| &plugins.spark.logs.mixed,
    links,
};

type Conf = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Job {
    application_type: String,
    main_application_file: String,
    main_class: String,
    spark_conf: Conf,
    hadoop_conf: Conf,
    executor_path: String,
    driver_pod: GroupPod,
    executor_pod: GroupPod,
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let job: Job = parts.custom()?;
    if job.main_application_file.is_empty() && job.main_class.is_empty() {
        return Err(bad_task(
            "a spark task needs a mainApplicationFile or a mainClass",
        ));
    }
    let conf = job.conf(parts);
    let driver = role(&parts.uninterruptible(), "driver", &job.driver_pod, &conf)?;
    let mut executor = role(parts, "executor", &job.executor_pod, &conf)?;
    executor["instances"] = count(&conf, "spark.executor.instances").into();
    let mut own_pod = parts.pod()?;
    let container = primary(&mut own_pod).take();
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Ok(json!({
        "metadata": own_pod["metadata"],
        "spec": {
            "type": word_for(&job.application_type, &["Python", "Java", "Scala", "R"]).unwrap_or("Python"),
            // The operator's webhook allows Pod templates from this version on. Nothing else reads it.
            "sparkVersion": if uses_templates(parts) { "3.0.0" } else { "" },
            "image": container["image"],
            "arguments": container["args"],
            "mainApplicationFile": unless_empty(&job.main_application_file),
            "mainClass": unless_empty(&job.main_class),
            "hadoopConf": Some(&job.hadoop_conf).filter(|conf| !conf.is_empty()),
            "restartPolicy": {"type": "OnFailure", "onSubmissionFailureRetries": 14},
            "batchScheduler": conf.get("spark.batchScheduler"),
            "sparkConf": conf,
            "driver": driver,
            "executor": executor,
        },
    }))
}

fn uses_templates(parts: &Parts<'_>) -> bool {
    parts
        .task
        .settings
        .files
        .plugins
        .spark
        .enable_pod_template
        .unwrap_or(true)
}

fn count(conf: &Conf, key: &str) -> Option<u32> {
    conf.get(key)?.parse().ok().filter(|count| *count > 0)
}

impl Job {
    fn conf(&self, parts: &Parts<'_>) -> Conf {
        let config = &parts.task.settings.files.plugins.spark;
        let mut conf = config.spark_config_default.clone();
        if !self.executor_path.is_empty() {
            conf.extend(
                ["spark.pyspark.python", "spark.pyspark.driver.python"]
                    .map(|key| (key.to_owned(), self.executor_path.clone())),
            );
        }
        for (key, value) in &self.spark_conf {
            let name = ["spark.flyte.", "spark.flyteorg."]
                .iter()
                .find_map(|prefix| key.strip_prefix(prefix)?.strip_suffix(".enabled"));
            let feature = config
                .features
                .iter()
                .find(|feature| Some(feature.name.as_str()) == name);
            match feature.filter(|_| value.eq_ignore_ascii_case("true")) {
                Some(feature) => conf.extend(feature.spark_config.clone()),
                None => drop(conf.insert(key.clone(), value.clone())),
            }
        }
        for role in ["driver", "executor"] {
            let keys = [
                format!("spark.kubernetes.{role}.limit.cores"),
                format!("spark.kubernetes.{role}.request.cores"),
                format!("spark.{role}.cores"),
            ];
            let cores = keys
                .iter()
                .find_map(|key| conf.get(key).filter(|cores| !cores.is_empty()))
                .cloned();
            let [limit, ..] = keys;
            conf.extend(cores.map(|cores| (limit, cores)));
            if uses_templates(parts) {
                conf.insert(
                    format!("spark.kubernetes.{role}.podTemplateContainerName"),
                    format!("spark-kubernetes-{role}"),
                );
            }
        }
        conf.insert(
            "spark.kubernetes.executor.podNamePrefix".to_owned(),
            parts.run.name.clone(),
        );
        conf.insert(
            "spark.kubernetes.driverEnv.FLYTE_START_TIME".to_owned(),
            parts.now.as_millisecond().to_string(),
        );
        conf
    }
}

/// The `driver` or the `executor` of the application. Its operator's webhook applies the fields beside
/// `template`, and Spark itself applies the template.
fn role(parts: &Parts<'_>, role: &str, own: &GroupPod, conf: &Conf) -> Result<Value, Fault> {
    let mut pod = parts.pod()?;
    let container = primary(&mut pod);
    container["name"] = format!("spark-kubernetes-{role}").into();
    container["command"] = Value::Null;
    container["args"] = Value::Null;
    let attempts = i64::from(parts.task.limits().retries) + 1;
    set_variables(&mut pod, [variable("FLYTE_MAX_ATTEMPTS", attempts.to_string())]);
    if uses_templates(parts) {
        parts.lay_group_over(&mut pod, own)?;
    }
    let spec = &pod["spec"];
    let container = &pod["spec"]["containers"][0];
    Ok(json!({
        "labels": pod["metadata"]["labels"],
        "annotations": pod["metadata"]["annotations"],
        "affinity": spec["affinity"],
        "tolerations": spec["tolerations"],
        "nodeSelector": spec["nodeSelector"],
        "schedulerName": spec["schedulerName"],
        "hostNetwork": spec["hostNetwork"] == true,
        "dnsConfig": spec["dnsConfig"],
        "podSecurityContext": spec["securityContext"],
        "image": container["image"],
        "env": container["env"],
        "cores": count(conf, &format!("spark.{role}.cores")),
        "memory": conf.get(&format!("spark.{role}.memory")).filter(|memory| !memory.is_empty()),
        "serviceAccount": (role == "driver" || uses_templates(parts)).then(|| parts.service_account("spark")),
        "template": uses_templates(parts).then(|| json!({"spec": spec})),
    }))
}

fn links(sources: &LinkSources<'_>) -> Vec<LinkSet> {
    let config = &sources.plugins.spark;
    let (name, address) = if sources.has_ended {
        let server = Some(&config.spark_history_server_url).filter(|url| !url.is_empty());
        let address = server
            .zip(sources.status("/sparkApplicationId"))
            .map(|(server, id)| format!("{server}/history/{id}"));
        ("Spark History UI", address)
    } else {
        let with_scheme = |address: &str| {
            if address.contains("://") {
                address.to_owned()
            } else {
                format!("https://{address}")
            }
        };
        let is_running = sources.status("/applicationState/state") == Some("RUNNING");
        (
            "Spark Driver UI",
            sources
                .status("/driverInfo/webUIIngressAddress")
                .filter(|_| is_running)
                .map(with_scheme),
        )
    };
    let dashboard = address.map(|address| LinkTemplate {
        display_name: name.to_owned(),
        template_uris: vec![address],
        message_format: "JSON".to_owned(),
        link_type: "dashboard".to_owned(),
        ..LinkTemplate::default()
    });
    let logs = &config.logs;
    let of_all = logs
        .all_user
        .explicit_templates()
        .into_iter()
        .map(|template| LinkTemplate {
            show_while_pending: true,
            ..template
        });
    let of_the_application = logs
        .system
        .explicit_templates()
        .into_iter()
        .chain(of_all)
        .chain(dashboard)
        .collect();
    vec![
        sources.of_the_main_pod([logs.mixed.templates(), logs.user.explicit_templates()].concat()),
        LinkSet {
            templates: of_the_application,
            pod: sources.workload.to_owned(),
            label: String::new(),
        },
    ]
}
