//! The Pod of a plain `spec.template`. We check only the fields that we change, and leave the rest to
//! the API server.

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use taskaction_api::{AWAITED_ANNOTATION, PRIMARY_ANNOTATION, RawJson};
use taskaction_lifecycle::{Fault, Run, fingerprint};
use taskaction_plugin::{Purpose, Source};

/// Metadata that a template copied from a live object may carry, and that we leave out.
const IGNORED_METADATA: [&str; 10] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "finalizers",
    "ownerReferences",
    "managedFields",
];

pub struct Template {
    pub json: RawJson,
    pub primary_container: Option<String>,
}

#[async_trait]
impl Source for Template {
    async fn build(&self, run: &Run, _: Purpose<'_>) -> Result<Value, Fault> {
        self.pod(run)
    }

    fn fingerprint(&self) -> Option<u64> {
        let (template, primary) = (self.json.as_str(), json!(self.primary_container));
        Some(fingerprint(&format!("[{template},{primary}]")))
    }
}

impl Template {
    fn pod(&self, run: &Run) -> Result<Value, Fault> {
        let mut template = self.json.to_object();
        let mut metadata = take_object(&mut template, "", "metadata")?;
        let mut spec = take_object(&mut template, "", "spec")?;
        let labels = take_object(&mut metadata, "metadata.", "labels")?;
        let mut annotations = take_object(&mut metadata, "metadata.", "annotations")?;
        let stray_metadata = metadata
            .keys()
            .filter(|key| !IGNORED_METADATA.contains(&key.as_str()));
        if let Some(field) = template
            .keys()
            .cloned()
            .chain(stray_metadata.map(|key| format!("metadata.{key}")))
            .next()
        {
            return Err(invalid(&field, "unknown field"));
        }

        require_never("spec", spec.get("restartPolicy"))?;
        spec.insert("restartPolicy".to_owned(), "Never".into());
        let containers = spec
            .get_mut("containers")
            .and_then(Value::as_array_mut)
            .filter(|list| !list.is_empty());
        let containers =
            containers.ok_or_else(|| invalid("spec.containers", "must list at least one container"))?;
        for (index, container) in containers.iter().enumerate() {
            require_never(
                &format!("spec.containers[{index}]"),
                container.get("restartPolicy"),
            )?;
        }
        annotations.insert(PRIMARY_ANNOTATION.to_owned(), self.primary(containers)?.into());
        // The names leave out the containers that a webhook adds, which may never exit.
        annotations.remove(AWAITED_ANNOTATION);
        if self.primary_container.is_none() && containers.len() > 1 && !run.first_container_decides {
            let names: Vec<_> = containers
                .iter()
                .filter_map(|container| container["name"].as_str())
                .collect();
            annotations.insert(AWAITED_ANNOTATION.to_owned(), names.join(",").into());
        }
        Ok(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": labels, "annotations": annotations}, "spec": spec}),
        )
    }

    fn primary<'a>(&'a self, containers: &'a [Value]) -> Result<&'a str, Fault> {
        let names: Vec<_> = containers
            .iter()
            .filter_map(|container| container["name"].as_str())
            .collect();
        match self.primary_container.as_deref() {
            None => Ok(names.first().copied().unwrap_or_default()),
            Some(name) if names.contains(&name) => Ok(name),
            Some(name) => Err(Fault::invalid_spec(format!(
                "spec.primaryContainer: no container is named \"{name}\"; there are [{}]",
                names.join(", ")
            ))),
        }
    }
}

fn take_object(
    parent: &mut Map<String, Value>,
    path: &str,
    field: &str,
) -> Result<Map<String, Value>, Fault> {
    match parent.remove(field) {
        Some(Value::Object(object)) => Ok(object),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => Err(invalid(&format!("{path}{field}"), "must be an object")),
    }
}

fn require_never(path: &str, restart_policy: Option<&Value>) -> Result<(), Fault> {
    match restart_policy.filter(|policy| !policy.is_null() && *policy != "Never") {
        Some(_) => Err(invalid(
            &format!("{path}.restartPolicy"),
            "must be Never; use spec.retries to try again",
        )),
        None => Ok(()),
    }
}

fn invalid(field: &str, problem: &str) -> Fault {
    Fault::invalid_spec(format!("spec.template.{field}: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(template: Value, primary: Option<&str>) -> Result<Value, String> {
        let template = Template {
            json: serde_json::from_value(template).unwrap(),
            primary_container: primary.map(Into::into),
        };
        template.pod(&Run::default()).map_err(|fault| fault.message)
    }

    #[test]
    fn a_template_keeps_its_spec_and_only_its_labels_and_annotations() {
        let metadata =
            json!({"name": "x", "namespace": "kube-system", "finalizers": ["x"], "labels": {"a": "b"}});
        let spec = json!({"containers": [{"name": "one"}, {"name": "two"}], "fieldOfTheFuture": 0.5});
        let pod = build(json!({"metadata": metadata, "spec": spec}), Some("two")).unwrap();
        let metadata = &pod["metadata"];
        let spec = &pod["spec"];
        assert_eq!(
            metadata.as_object().unwrap().keys().collect::<Vec<_>>(),
            ["annotations", "labels"]
        );
        assert_eq!(metadata["labels"], json!({"a": "b"}));
        assert_eq!(metadata["annotations"]["primary_container_name"], "two");
        assert_eq!(
            (&spec["fieldOfTheFuture"], &spec["restartPolicy"]),
            (&json!(0.5), &json!("Never"))
        );
    }

    /// Pods carry it in an annotation, through upgrades.
    #[test]
    fn the_fingerprint_is_that_of_earlier_releases_however_the_template_is_written() {
        let template = r#"{
            "spec": {"nodeName": "stand-in-with-logs", "containers": [{"name": "m\u0061in", "image": "none"}]},
            "metadata": {"annotations": {"testbed/script": "exit 0"}}
        }"#;
        let template = Template {
            json: serde_json::from_str(template).unwrap(),
            primary_container: None,
        };
        assert_eq!(template.fingerprint(), Some(1_916_209_591_777_938_580));
    }

    #[test]
    fn a_bad_template_is_refused_by_field() {
        let containers = json!([{"name": "main"}]);
        for (template, primary, field) in [
            (json!({}), None, "spec.template.spec.containers:"),
            (json!({"spec": []}), None, "spec.template.spec:"),
            (
                json!({"containers": containers}),
                None,
                "spec.template.containers:",
            ),
            (
                json!({"metadata": {"lables": {}}}),
                None,
                "spec.template.metadata.lables:",
            ),
            (
                json!({"spec": {"restartPolicy": "OnFailure"}}),
                None,
                "spec.template.spec.restartPolicy:",
            ),
            (
                json!({"spec": {"containers": [{"restartPolicy": "Always"}]}}),
                None,
                "spec.template.spec.containers[0].restartPolicy:",
            ),
            (
                json!({"spec": {"containers": containers}}),
                Some("mian"),
                "spec.primaryContainer:",
            ),
        ] {
            let message = build(template, primary).unwrap_err();
            assert!(message.starts_with(field), "{message}");
        }
    }
}
