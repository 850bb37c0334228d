//! `onOutOfMemory`: gives a container more memory in the attempt after an OOM kill.

use std::collections::BTreeMap;

use serde_json::Value;
use taskaction_api::{
    pod_templates::{containers, pod_specs},
    quantity::nanos,
};
use taskaction_lifecycle::MIB;

/// Stands in `status.raisedMemory` for the Pod's own `spec.resources`. No container can have this name.
pub const WHOLE_POD: &str = "(pod)";

/// Sets these sizes, by container name, in every Pod spec of a workload. The request rises with the
/// limit, so that the Pod goes to a node that has the memory.
pub fn raise(workload: &mut Value, sizes: &BTreeMap<String, String>) {
    for spec in pod_specs(workload) {
        let mut added = 0_u128;
        for container in containers(spec) {
            let Some(size) = container.get("name").and_then(|name| sizes.get(name.as_str()?)) else {
                continue;
            };
            let resources = container.entry("resources").or_insert(Value::Null);
            let had = amount(&resources["requests"]["memory"]).or(amount(&resources["limits"]["memory"]));
            added = added.saturating_add(nanos(size).unwrap_or(0).saturating_sub(had.unwrap_or(0)));
            set_memory(resources, size);
        }
        let Some(resources) = spec.get_mut("resources") else {
            continue;
        };
        if let Some(size) = sizes
            .get(WHOLE_POD)
            .filter(|size| amount(&resources["limits"]["memory"]).is_some_and(|had| Some(had) < nanos(size)))
        {
            set_memory(resources, size);
        }
        // A Pod is invalid if its containers ask for more than its own `resources` allow.
        for pointer in ["/requests/memory", "/limits/memory"]
            .into_iter()
            .filter(|_| added > 0)
        {
            if let Some((had, field)) = resources
                .pointer_mut(pointer)
                .and_then(|field| Some((amount(field)?, field)))
            {
                *field = format!("{}Mi", had.saturating_add(added).div_ceil(MIB)).into();
            }
        }
    }
}

fn set_memory(resources: &mut Value, size: &str) {
    if let Some(request) = resources.pointer_mut("/requests/memory") {
        *request = size.into();
    }
    // The limit may have come from a LimitRange, and so may not be in the template.
    if [&*resources, &resources["limits"]]
        .iter()
        .all(|field| field.is_null() || field.is_object())
    {
        resources["limits"]["memory"] = size.into();
    }
}

fn amount(quantity: &Value) -> Option<u128> {
    quantity
        .as_str()
        .map_or_else(|| nanos(&quantity.as_number()?.to_string()), nanos)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pods_own_limit_grows_with_its_containers() {
        let limit = |size: &str| json!({"limits": {"memory": size}});
        for (owner, container, pod) in [("a", "64Mi", "132Mi"), (WHOLE_POD, "32Mi", "200Mi")] {
            let mut spec = json!({"resources": limit("100Mi"), "containers": [{"name": "a", "resources": limit("32Mi")}]});
            raise(
                &mut spec,
                &[(
                    owner.to_owned(),
                    if owner == "a" { container } else { pod }.to_owned(),
                )]
                .into(),
            );
            assert_eq!(
                (&spec["containers"][0]["resources"], &spec["resources"]),
                (&limit(container), &limit(pod))
            );
        }
    }

    #[test]
    fn only_the_killed_container_gets_more() {
        let containers = json!([{"name": "a", "resources": {"requests": {"memory": 1}}}, {"name": "b"}, {"name": "c", "resources": 7}]);
        let mut pod = json!({"spec": {"containers": containers}});
        raise(
            &mut pod,
            &["a", "c"].map(|name| (name.to_owned(), "2Gi".to_owned())).into(),
        );
        let raised =
            json!({"name": "a", "resources": {"requests": {"memory": "2Gi"}, "limits": {"memory": "2Gi"}}});
        assert_eq!(
            pod["spec"]["containers"],
            json!([raised, containers[1], containers[2]])
        );
    }
}
