//! Checks `spec.array`, and makes the children that run its items.

use serde_json::{Map, Value, json};
use taskaction_api::{
    ARRAY_FINALIZER, ARRAY_LABEL, ArrayPart, ArraySpec, MOST_ITEMS, MOST_PODS, QUEUE_LABEL_PREFIX,
    TaskActionSpec,
    pod_templates::{add_variables, containers, pod_specs},
    text,
};
use taskaction_items::{
    BATCH_VARIABLE, Batch, INDEX_VARIABLE, Indexes, Items, in_pieces, is_variable_name, literal,
};
use taskaction_lifecycle::{
    Action, Fault,
    array::{NewChild, Parts, Steering, child_name},
};

const LONGEST_LABEL: usize = 63;
/// Linux starts no program with a variable of 128 KiB.
const LONGEST_VALUE: usize = 100 << 10;

/// An array that can be run.
pub struct Array {
    pub parts: Parts,
    pub steering: Steering,
    items: Items,
    uses_runner: bool,
    /// What all its children have in common.
    child_spec: TaskActionSpec,
}

/// An array's items, and the indexes of those that are to run.
pub fn selected_items(spec: ArraySpec) -> Result<(Items, Indexes), Fault> {
    let items = match (spec.count, spec.matrix, spec.items) {
        (Some(count), None, None) => Items::Count(count),
        (None, Some(matrix), None) => Items::Matrix(matrix),
        (None, None, Some(items)) => Items::Listed((0..).zip(items).collect()),
        _ => return Err(invalid("", "set exactly one of count, matrix, items")),
    };
    let count = match u32::try_from(items.count()) {
        Ok(0) => return Err(invalid("", "has no items")),
        Ok(count) if count <= MOST_ITEMS => count,
        _ => {
            return Err(invalid(
                "",
                &format!("has {} items, and the limit is {MOST_ITEMS}", items.count()),
            ));
        }
    };
    for (name, value) in items.values() {
        let value = value.to_string();
        let problem = if !is_variable_name(name) {
            "needs a name of letters, digits and _, which begins with neither a digit nor TASKACTION_"
        } else if value.len() > LONGEST_VALUE || value.contains('\0') {
            "has a value of over 100 KiB or with a NUL in it, which no program can be given"
        } else {
            continue;
        };
        return Err(invalid(
            "",
            &format!("the variable \"{}\" {problem}", text::capped(name, 100)),
        ));
    }
    let selected = match spec.indexes {
        Some(text) => text
            .parse::<Indexes>()
            .map_err(|error| invalid(".indexes", &error.to_string()))?,
        None => (0..count).into(),
    };
    match selected.last() {
        None => Err(invalid(".indexes", "names no item")),
        Some(last) if last >= count => Err(invalid(
            ".indexes",
            &format!("{last} is out of range: the items are 0 to {}", count - 1),
        )),
        Some(_) => Ok((items, selected)),
    }
}

impl Array {
    pub fn new(name: &str, mut spec: TaskActionSpec) -> Result<Self, Fault> {
        let array = *spec.array.take().unwrap_or_default();
        if name.len() > LONGEST_LABEL {
            let problem = format!(
                "metadata.name: an array's children have it in a label, which holds {LONGEST_LABEL} characters"
            );
            return Err(Fault::invalid_spec(problem));
        }
        let steering = Steering {
            parallelism: array.parallelism(),
            max_failures: array.max_failures,
        };
        let items_per_pod = array.items_per_pod.unwrap_or(1).max(1);
        let (items, selected) = selected_items(array)?;
        let pods = selected.len().div_ceil(items_per_pod);
        if pods > MOST_PODS {
            let enough = selected.len().div_ceil(MOST_PODS);
            let problem = format!(
                "needs {pods} Pods, and the limit is {MOST_PODS}; an itemsPerPod of {enough} would fit"
            );
            return Err(invalid("", &problem));
        }
        let uses_runner = items_per_pod > 1;
        check_work(&spec, uses_runner)?;
        Ok(Self {
            parts: Parts::new(selected, items_per_pod),
            steering,
            items,
            uses_runner,
            child_spec: TaskActionSpec {
                deadline: None,
                ttl_seconds_after_finished: None,
                abort: None,
                suspend: None,
                ..spec
            },
        })
    }

    /// It has none of the array's own labels but Kueue's, so a selector that finds the array does not find it too.
    pub fn child(&self, array: &Action, NewChild { start, indexes }: &NewChild) -> Value {
        let part = ArrayPart {
            indexes: indexes.clone(),
            uses_runner: self.uses_runner,
        };
        let mut spec = json!(TaskActionSpec {
            array_part: Some(part),
            ..self.child_spec.clone()
        });
        if self.uses_runner {
            let batch = Batch {
                indexes: indexes.clone(),
                items: self.items.only(indexes),
            };
            let primary = primary_container(
                &mut spec["template"],
                self.child_spec.primary_container.as_deref(),
            );
            let env = primary.map(|container| container.entry("env").or_insert(Value::Null));
            let pieces = in_pieces(BATCH_VARIABLE, &batch).into_iter();
            let pieces = pieces.map(|(name, value)| json!({"name": name, "value": literal(&value)}));
            if let Some(env) = env.filter(|env| env.is_null() || env.is_array()) {
                *env = env
                    .as_array()
                    .into_iter()
                    .flatten()
                    .cloned()
                    .chain(pieces)
                    .collect();
            }
        } else {
            self.set_variables(&mut spec, *start);
        }
        let mut labels = array.labels.clone();
        labels.retain(|key, _| key.starts_with(QUEUE_LABEL_PREFIX));
        labels.insert(ARRAY_LABEL.to_owned(), array.name.clone());
        let owner = json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": array.name, "uid": array.uid, "controller": true});
        let metadata = json!({
            "name": child_name(&array.name, &array.uid, *start),
            "namespace": array.namespace,
            "labels": labels,
            "ownerReferences": [owner],
            "finalizers": [ARRAY_FINALIZER],
        });
        json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": metadata, "spec": spec})
    }

    /// An item's variable takes the place of one that the template has, which so serves as a default.
    fn set_variables(&self, spec: &mut Value, index: u32) {
        let variables = self.items.variables(index);
        let own = variables
            .iter()
            .map(|(name, value)| (name.as_str(), literal(&value.to_string())));
        let all: Vec<_> = [(INDEX_VARIABLE, index.to_string())]
            .into_iter()
            .chain(own)
            .collect();
        for pod in pod_specs(spec) {
            for env in containers(pod).filter_map(|container| container.get_mut("env")?.as_array_mut()) {
                env.retain(|entry| all.iter().all(|(name, _)| entry["name"] != *name));
            }
            add_variables(pod, &all);
        }
    }
}

fn check_work(spec: &TaskActionSpec, uses_runner: bool) -> Result<(), Fault> {
    let Some(template) = &spec.template else {
        let mut manifest = json!(spec.resource.as_ref().map(|resource| &resource.manifest));
        return match (uses_runner, pod_specs(&mut manifest).is_empty()) {
            (true, _) => Err(invalid(".itemsPerPod", "above 1 needs spec.template")),
            (_, true) => Err(invalid(
                "",
                "needs a template, or a resource with a Pod spec to put the variables in",
            )),
            _ => Ok(()),
        };
    };
    let mut template = json!(template);
    let has_several = template["spec"]["containers"]
        .as_array()
        .is_some_and(|all| all.len() > 1);
    let primary = primary_container(&mut template, spec.primary_container.as_deref());
    let lacks_a_command =
        primary.is_some_and(|it| it.get("command").is_none_or(|command| command[0].is_null()));
    if uses_runner && lacks_a_command {
        Err(invalid(
            ".itemsPerPod",
            "above 1 needs the container's command, since the runner cannot see an image's entrypoint",
        ))
    } else if uses_runner && has_several && spec.primary_container.is_none() {
        Err(invalid(
            ".itemsPerPod",
            "above 1 runs only one container for each item: name it in spec.primaryContainer",
        ))
    } else {
        Ok(())
    }
}

fn primary_container<'a>(template: &'a mut Value, name: Option<&str>) -> Option<&'a mut Map<String, Value>> {
    let mut all = template
        .pointer_mut("/spec/containers")?
        .as_array_mut()?
        .iter_mut();
    all.find(|container| name.is_none_or(|name| container["name"] == name))?
        .as_object_mut()
}

fn invalid(field: &str, problem: &str) -> Fault {
    Fault::invalid_spec(format!("spec.array{field}: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn array(array: &Value, container: &Value) -> Result<Array, Fault> {
        let spec =
            json!({"array": array, "deadline": "1h", "template": {"spec": {"containers": [container]}}});
        Array::new("sweep", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_bad_array_is_refused_by_name() {
        let thousand: Vec<_> = (0..1000).collect();
        for (spec, words) in [
            (json!({}), "exactly one"),
            (json!({"count": 1, "items": [{}]}), "exactly one"),
            (json!({"matrix": {"A": []}}), "has no items"),
            (json!({"items": [{"a b": 1}]}), "\"a b\" needs a name"),
            (json!({"items": [{"TASKACTION_INDEX": 1}]}), "needs a name"),
            (json!({"items": [{"A": "\0"}]}), "NUL"),
            (
                json!({"count": 5, "indexes": "3-5"}),
                "5 is out of range: the items are 0 to 4",
            ),
            (json!({"count": 5, "indexes": "3-1"}), "\"3-1\" is neither"),
            (json!({"count": 250_001}), "an itemsPerPod of 3 would fit"),
            (
                json!({"matrix": {"A": thousand, "B": thousand, "C": thousand}}),
                "has 1000000000 items",
            ),
            (
                json!({"count": 5, "itemsPerPod": 2}),
                "needs the container's command",
            ),
        ] {
            let message = array(&spec, &json!({"name": "main"})).err().unwrap().message;
            assert!(
                message.starts_with("spec.array") && message.contains(words),
                "{message}"
            );
        }
    }

    #[test]
    fn an_items_values_come_first_and_as_they_are() {
        let env = json!([{"name": "OUT", "value": "/$(A)"}, {"name": "A", "value": "default"}]);
        let array = array(
            &json!({"items": [{}, {"A": "$(HOME)"}]}),
            &json!({"name": "main", "env": env}),
        )
        .unwrap();
        let child = array.child(
            &Action::default(),
            &NewChild {
                start: 1,
                indexes: 1.into(),
            },
        );
        let expected =
            json!([{"name": INDEX_VARIABLE, "value": "1"}, {"name": "A", "value": "$$(HOME)"}, env[0]]);
        assert_eq!(
            child["spec"]["template"]["spec"]["containers"][0]["env"],
            expected
        );
        assert_eq!(
            [&child["spec"]["deadline"], &child["spec"]["array"]],
            [&Value::Null; 2]
        );
    }
}
