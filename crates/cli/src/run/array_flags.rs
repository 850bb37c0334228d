//! Turns the flags for arrays into `spec.array`.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use taskaction_api::TaskActionSpec;
use taskaction_items::{ATTEMPT_VARIABLE, INDEX_VARIABLE};
use taskaction_translate::{Array, selected_items};

use crate::{Error, arguments::ArrayFlags, items_file};

/// etcd takes 1.5 MiB, and status needs its share.
const LARGEST_SPEC: usize = 1 << 20;

/// The fields that the flags set.
pub fn fields(flags: &ArrayFlags) -> Result<Map<String, Value>, Error> {
    let mut matrix = Map::new();
    for (name, values) in &flags.matrix {
        if values.split(',').any(str::is_empty) {
            return Err(Error::Input(format!(
                "--matrix {name}: one of its values is empty"
            )));
        }
        if matrix.insert(name.clone(), values.split(',').collect()).is_some() {
            return Err(Error::Input(format!(
                "--matrix {name}: is given twice; list all its values once"
            )));
        }
    }
    let items = flags.items.as_deref().map(items_file::read).transpose()?;
    let fields = [
        ("count", json!(flags.count)),
        ("matrix", json!(Some(matrix).filter(|matrix| !matrix.is_empty()))),
        ("items", json!(items)),
        ("parallelism", json!(flags.parallelism)),
        ("itemsPerPod", json!(flags.items_per_pod)),
        ("maxFailures", json!(flags.max_failures)),
    ];
    Ok(fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.to_owned(), value))
        .collect())
}

/// Items from the flags take the place of those of a manifest.
pub fn apply(spec: &mut Value, fields: &Map<String, Value>) -> Result<(), Error> {
    const FORMS: [&str; 3] = ["count", "matrix", "items"];
    let mut array = spec["array"].as_object().cloned().unwrap_or_default();
    if FORMS.iter().any(|form| fields.contains_key(*form)) {
        array.retain(|name, _| !FORMS.contains(&name.as_str()) && name != "indexes");
    } else if array.is_empty() && !fields.is_empty() {
        let problem = "--parallelism, --items-per-pod and --max-failures need --array, --matrix or --items";
        return Err(Error::Input(problem.to_owned()));
    }
    array.extend(fields.clone());
    if array.is_empty() {
        return Ok(());
    }
    spec["array"] = array.into();
    let size = spec.to_string().len();
    if size > LARGEST_SPEC {
        return Err(Error::Input(format!(
            "the items take {} KiB, and an action has room for {} KiB; put the file where the task can read it, use --array \
             with its number of rows, and let each item read row ${INDEX_VARIABLE}",
            size >> 10,
            LARGEST_SPEC >> 10
        )));
    }
    Ok(())
}

/// Refuses here what the operator would refuse.
pub fn check(action: &Value) -> Result<(), Error> {
    let Some(spec) = TaskActionSpec::deserialize(&action["spec"])
        .ok()
        .filter(|spec| spec.array.is_some())
    else {
        return Ok(());
    };
    let name = action["metadata"]["name"].as_str().unwrap_or_default();
    Array::new(name, spec)
        .map(drop)
        .map_err(|fault| Error::Input(fault.message))
}

/// The names that `$(NAME)` refers to in the command of an action with this `spec.array`.
pub fn variables(array: &Value) -> BTreeSet<String> {
    let Some((items, _)) = Deserialize::deserialize(array)
        .ok()
        .and_then(|array| selected_items(array).ok())
    else {
        return BTreeSet::new();
    };
    let own = items.values().into_iter().map(|(name, _)| name);
    own.chain([INDEX_VARIABLE, ATTEMPT_VARIABLE])
        .map(str::to_owned)
        .collect()
}
