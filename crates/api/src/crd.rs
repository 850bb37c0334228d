//! The CustomResourceDefinition: the derived schema, plus the rules and columns that types cannot say.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
    SelectableField, ValidationRule,
};
use kube::CustomResourceExt;

use crate::{TaskAction, TaskActionSpec};

pub const CRD_NAME: &str = "taskactions.flyte.org";

/// A spec sets exactly one of these fields.
pub const KINDS_OF_WORK: [&str; 5] = ["template", "taskTemplate", "resource", "sleep", "conditionSpec"];
/// These fields must be above zero.
pub const TIME_LIMITS: [&str; 3] = ["timeout", "queueTimeout", "deadline"];

/// These fields decide what runs, so they are immutable, like those of [`KINDS_OF_WORK`].
const FIXED_AT_CREATION: [&str; 16] = [
    "array",
    "arrayPart",
    "primaryContainer",
    "targets",
    "runName",
    "actionName",
    "project",
    "domain",
    "actionType",
    "taskType",
    "inputUri",
    "runOutputBase",
    "cacheKey",
    "envVars",
    "interruptible",
    "podTemplateName",
];

/// Deleting the CRD deletes every action, so no deployment tool may do that by itself.
const NEVER_PRUNE: [(&str, &str); 4] = [
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("helm.sh/resource-policy", "keep"),
    ("kapp.k14s.io/delete-strategy", "orphan"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// Name, type, path, and whether only `-o wide` shows it.
const COLUMNS: [(&str, &str, &str, bool); 15] = [
    (
        "Status",
        "string",
        ".status.conditions[?(@.type=='Progressing')].reason",
        false,
    ),
    // The API server shows the first of these that is set.
    (
        "Reason",
        "string",
        ".status['errorState.code','waiting.cause']",
        false,
    ),
    ("Attempts", "integer", ".status.attempts", false),
    ("Items", "string", ".status.progress", false),
    ("Duration", "string", ".status.duration", false),
    ("Age", "date", ".metadata.creationTimestamp", false),
    ("Run", "string", ".spec.runName", true),
    ("Action", "string", ".spec.actionName", true),
    ("TaskType", "string", ".spec.taskType", true),
    (
        "Progressing",
        "string",
        ".status.conditions[?(@.type=='Progressing')].status",
        true,
    ),
    (
        "Succeeded",
        "string",
        ".status.conditions[?(@.type=='Succeeded')].status",
        true,
    ),
    (
        "Failed",
        "string",
        ".status.conditions[?(@.type=='Failed')].status",
        true,
    ),
    ("SystemFailures", "integer", ".status.systemFailures", true),
    ("Error", "string", ".status.errorState.code", true),
    (
        "Message",
        "string",
        ".status.conditions[?(@.type=='Progressing')].message",
        true,
    ),
];

pub fn crd() -> CustomResourceDefinition {
    let mut crd = TaskAction::crd();
    crd.metadata.annotations = Some(
        NEVER_PRUNE
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into(),
    );
    for version in &mut crd.spec.versions {
        version.additional_printer_columns = Some(COLUMNS.into_iter().map(column).collect());
        version.selectable_fields = Some(vec![SelectableField {
            json_path: ".status.pluginPhase".to_owned(),
        }]);
        let root = version
            .schema
            .as_mut()
            .and_then(|schema| schema.open_api_v3_schema.as_mut());
        let Some(fields) = root.and_then(|root| root.properties.as_mut()) else {
            continue;
        };
        if let Some(status) = fields.get_mut("status") {
            // kstatus takes an object with no status for healthy.
            status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
        }
        if let Some(spec) = fields.get_mut("spec") {
            add_rules(spec);
            bound_integers(spec);
            spec.properties
                .get_or_insert_default()
                .insert("recoveredFrom".to_owned(), kept_field());
        }
    }
    crd
}

/// The API server does not hold a number to its `format`, and one that we cannot decode would be ignored.
fn bound_integers(schema: &mut JSONSchemaProps) {
    if schema.format.as_deref() == Some("int32") {
        schema.minimum.get_or_insert(i32::MIN.into());
        schema.maximum.get_or_insert(i32::MAX.into());
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        bound_integers(item);
    }
    schema
        .properties
        .iter_mut()
        .flatten()
        .for_each(|(_, field)| bound_integers(field));
}

/// A field that Flyte is expected to add, in a form that is not known yet.
fn kept_field() -> JSONSchemaProps {
    JSONSchemaProps {
        description: Some("Flyte: kept, but not used by this version of the operator.".to_owned()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..JSONSchemaProps::default()
    }
}

/// Whether this version of the operator reads a field of the spec with this name.
pub fn is_spec_field(name: &str) -> bool {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let schema = schemars::schema_for!(TaskActionSpec);
        schema
            .get("properties")
            .and_then(|fields| fields.as_object())
            .into_iter()
            .flat_map(|fields| fields.keys().cloned())
            .collect()
    });
    NAMES.iter().any(|known| known == name)
}

/// The fields of ours that an API server with this CRD would silently drop.
pub fn fields_missing_from(installed: &CustomResourceDefinition) -> Vec<String> {
    let mut missing = Vec::new();
    match (served_schema(&crd()), served_schema(installed)) {
        (Some(ours), Some(theirs)) => collect_missing(ours, theirs, "", &mut missing),
        _ => missing.push("version v1 with a status subresource".to_owned()),
    }
    missing
}

fn served_schema(crd: &CustomResourceDefinition) -> Option<&JSONSchemaProps> {
    let version = crd
        .spec
        .versions
        .iter()
        .find(|version| version.name == "v1" && version.served)?;
    version.subresources.as_ref()?.status.as_ref()?;
    version.schema.as_ref()?.open_api_v3_schema.as_ref()
}

fn collect_missing(
    ours: &JSONSchemaProps,
    theirs: &JSONSchemaProps,
    prefix: &str,
    missing: &mut Vec<String>,
) {
    let ours = element(ours);
    let theirs = element(theirs);
    for (name, field) in ours.properties.iter().flatten() {
        match theirs.properties.as_ref().and_then(|fields| fields.get(name)) {
            Some(theirs) => collect_missing(field, theirs, &format!("{prefix}{name}."), missing),
            None if theirs.x_kubernetes_preserve_unknown_fields == Some(true) => {}
            None => missing.push(format!("{prefix}{name}")),
        }
    }
}

fn element(schema: &JSONSchemaProps) -> &JSONSchemaProps {
    match &schema.items {
        Some(JSONSchemaPropsOrArray::Schema(item)) => item,
        _ => schema,
    }
}

fn column((name, kind, path, wide): (&str, &str, &str, bool)) -> CustomResourceColumnDefinition {
    CustomResourceColumnDefinition {
        name: name.to_owned(),
        type_: kind.to_owned(),
        json_path: path.to_owned(),
        priority: wide.then_some(1),
        ..Default::default()
    }
}

/// The API server runs a field's rule only while that field is set. Adding or removing an immutable
/// field is therefore refused by a rule on the whole spec.
fn add_rules(spec: &mut JSONSchemaProps) {
    const FIXED: &str = "what runs cannot be changed: create a new TaskAction";
    let fixed_fields = || KINDS_OF_WORK.into_iter().chain(FIXED_AT_CREATION);
    for (name, field) in spec.properties.iter_mut().flatten() {
        if name == "array" {
            add_array_rules(field, FIXED);
        } else if fixed_fields().any(|fixed| fixed == name) {
            forbid_changes(field, FIXED);
        } else if TIME_LIMITS.contains(&name.as_str()) {
            add_rule(field, "self.matches('[1-9]')", "must be above zero");
        }
    }
    let same_fields: Vec<_> = fixed_fields()
        .map(|name| format!("has(self.{name}) == has(oldSelf.{name})"))
        .collect();
    // The rule also runs for each write of status. There each `has` costs the API server as much as the
    // comparison does for a field that is set, and all of them together a tenth of its time for a task.
    add_rule(
        spec,
        &format!("self == oldSelf || {}", same_fields.join(" && ")),
        FIXED,
    );
    let kinds_set = KINDS_OF_WORK
        .map(|name| format!("(has(self.{name}) ? 1 : 0)"))
        .join(" + ");
    add_rule_for_creates(
        spec,
        &format!("{kinds_set} == 1"),
        &format!("set exactly one of {}", KINDS_OF_WORK.join(", ")),
    );
    add_rule_for_creates(
        spec,
        "!has(self.array) || has(self.template) || has(self.resource) && self.array.?itemsPerPod.orValue(1) == 1",
        "an array needs a template, or a resource and one item to a Pod",
    );
    add_rule(
        spec,
        "!oldSelf.?abort.orValue(false) || self.?abort.orValue(false)",
        "an abort cannot be undone",
    );
}

fn add_array_rules(array: &mut JSONSchemaProps, fixed: &str) {
    const FORMS: [&str; 3] = ["count", "matrix", "items"];
    const ARE_NAMES: &str =
        "all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]*$') && !name.startsWith('TASKACTION_'))";
    let fixed_fields = || FORMS.into_iter().chain(["indexes", "itemsPerPod"]);
    for (name, field) in array.properties.iter_mut().flatten() {
        if fixed_fields().any(|it| it == name) {
            add_rule(field, "self == oldSelf", fixed);
        }
        // For a long list of items the same check would exceed the API server's budget.
        if name == "matrix" {
            add_rule_for_creates(
                field,
                &format!("self.{ARE_NAMES}"),
                "a variable's name has letters, digits and _, and begins with neither a digit nor TASKACTION_",
            );
        }
    }
    let same_fields: Vec<_> = fixed_fields()
        .map(|name| format!("has(self.{name}) == has(oldSelf.{name})"))
        .collect();
    add_rule(array, &same_fields.join(" && "), fixed);
    let forms_set = FORMS
        .map(|name| format!("(has(self.{name}) ? 1 : 0)"))
        .join(" + ");
    add_rule_for_creates(
        array,
        &format!("{forms_set} == 1"),
        "set exactly one of count, matrix, items",
    );
}

/// For fields that other rules keep as they were created. Later writes are spared it.
fn add_rule_for_creates(schema: &mut JSONSchemaProps, rule: &str, message: &str) {
    schema
        .x_kubernetes_validations
        .get_or_insert_default()
        .push(ValidationRule {
            rule: format!("oldSelf.hasValue() || {rule}"),
            message: Some(message.to_owned()),
            optional_old_self: Some(true),
            ..Default::default()
        });
}

/// To Kubernetes 1.30 an object with a null field differs from itself, which would refuse every write of
/// status. Such an object is therefore compared field by field.
fn forbid_changes(schema: &mut JSONSchemaProps, message: &str) {
    let optional = schema
        .properties
        .iter()
        .flatten()
        .filter(|(_, field)| field.nullable == Some(true));
    let same_fields: Vec<_> = optional
        .map(|(name, _)| format!("has(self.{name}) == has(oldSelf.{name})"))
        .collect();
    if same_fields.is_empty() {
        return add_rule(schema, "self == oldSelf", message);
    }
    add_rule(schema, &same_fields.join(" && "), message);
    schema
        .properties
        .iter_mut()
        .flatten()
        .for_each(|(_, field)| add_rule(field, "self == oldSelf", message));
}

fn add_rule(schema: &mut JSONSchemaProps, rule: &str, message: &str) {
    let rule = ValidationRule {
        rule: rule.to_owned(),
        message: Some(message.to_owned()),
        ..Default::default()
    };
    schema.x_kubernetes_validations.get_or_insert_default().push(rule);
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn without(pointer: &str, field: &str) -> CustomResourceDefinition {
        let mut crd = serde_json::to_value(crd()).unwrap();
        let parent = crd
            .pointer_mut(&format!("/spec/versions/0{pointer}"))
            .and_then(Value::as_object_mut);
        parent.unwrap().remove(field).unwrap();
        serde_json::from_value(crd).unwrap()
    }

    #[test]
    fn names_the_fields_that_an_older_crd_would_drop() {
        let status = "/schema/openAPIV3Schema/properties/status/properties";
        let record = format!("{status}/attemptHistory/items/properties");
        assert_eq!(fields_missing_from(&crd()), [""; 0]);
        assert_eq!(
            fields_missing_from(&without(status, "relaunches")),
            ["status.relaunches"]
        );
        assert_eq!(
            fields_missing_from(&without(&record, "stopping")),
            ["status.attemptHistory.stopping"]
        );
        assert_eq!(
            fields_missing_from(&without("", "subresources")),
            ["version v1 with a status subresource"]
        );
    }

    #[test]
    fn committed_copies_match_the_types() {
        for copy in [
            "crds/taskactions.yaml",
            "charts/taskaction-operator/files/taskactions.yaml",
        ] {
            let text = std::fs::read_to_string(format!("{}/../../{copy}", env!("CARGO_MANIFEST_DIR")));
            let committed: CustomResourceDefinition = serde_saphyr::from_str(&text.unwrap()).unwrap();
            assert!(committed == crd(), "{copy} is out of date: run `make crds`");
        }
    }
}
