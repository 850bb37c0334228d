//! `onOutOfMemory`: gives a container more memory in the attempt after an OOM kill.

use std::collections::BTreeMap;

use serde_json::Value;
use taskaction_api::{OnOutOfMemory, quantity::nanos};
use taskaction_lifecycle::Fault;

use crate::resource::pod_templates::{containers, pod_specs};

const MIB: u128 = (1 << 20) * 1_000_000_000;

#[derive(Clone, Debug)]
pub struct MemoryGrowth {
    factor: f64,
    limit: String,
}

impl MemoryGrowth {
    pub fn new(spec: &OnOutOfMemory) -> Result<Self, Fault> {
        if nanos(&spec.limit).is_none_or(|limit| limit == 0) {
            return Err(Fault::invalid_spec(format!(
                "spec.onOutOfMemory.limit: \"{}\" is not a size such as 8Gi",
                spec.limit
            )));
        }
        Ok(Self { factor: spec.factor.unwrap_or(2.0), limit: spec.limit.clone() })
    }

    /// The next size after `current`, if there is a larger one.
    pub(crate) fn after(&self, current: &str) -> Option<String> {
        let (current, limit) = (nanos(current)?, nanos(&self.limit)?);
        let mebibytes = f64::from(u32::try_from(current.div_ceil(MIB)).ok()?);
        let grown = format!("{}Mi", (mebibytes * self.factor).ceil());
        let next = if nanos(&grown)? < limit { grown } else { self.limit.clone() };
        (nanos(&next)? > current).then_some(next)
    }
}

/// Sets these sizes, by container name, in every Pod spec of a workload. The request rises with the
/// limit, so that the Pod goes to a node that has the memory.
pub fn raise(workload: &mut Value, sizes: &BTreeMap<String, String>) {
    for container in pod_specs(workload).into_iter().flat_map(containers) {
        let Some(size) = container.get("name").and_then(|name| sizes.get(name.as_str()?)) else { continue };
        let resources = container.entry("resources").or_insert(Value::Null);
        if let Some(request) = resources.pointer_mut("/requests/memory") {
            *request = size.as_str().into();
        }
        // The limit may have come from a LimitRange, and so may not be in the template.
        if [&*resources, &resources["limits"]].iter().all(|field| field.is_null() || field.is_object()) {
            resources["limits"]["memory"] = size.as_str().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn grows_to_the_limit_and_no_further() {
        let growth =
            MemoryGrowth::new(&OnOutOfMemory { factor: Some(1.5), limit: "1Gi".to_owned() }).unwrap();
        for (current, next) in [
            ("100Mi", Some("150Mi")),
            ("1M", Some("2Mi")),
            ("700Mi", Some("1Gi")),
            ("1Gi", None),
            ("2Gi", None),
        ] {
            assert_eq!(growth.after(current).as_deref(), next, "{current}");
        }
        assert!(MemoryGrowth::new(&OnOutOfMemory { factor: None, limit: "8GB".to_owned() }).is_err());
    }

    #[test]
    fn only_the_killed_container_gets_more() {
        let containers = json!([{"name": "a", "resources": {"requests": {"memory": 1}}}, {"name": "b"}, {"name": "c", "resources": 7}]);
        let mut pod = json!({"spec": {"containers": containers}});
        raise(&mut pod, &["a", "c"].map(|name| (name.to_owned(), "2Gi".to_owned())).into());
        let raised =
            json!({"name": "a", "resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "2Gi"}}});
        assert_eq!(pod["spec"]["containers"], json!([raised, containers[1], containers[2]]));
    }
}
