//! What an object that has passed admission will take of a ResourceQuota.

use serde_json::Value;
use taskaction_api::quantity::nanos;

/// `resource` is named as in a quota. `count` is the name under which objects of this kind are counted.
pub fn of(object: &Value, count: &str, resource: &str) -> u128 {
    let is_pod = count == "count/pods";
    if resource == count || (is_pod && resource == "pods") {
        return nanos("1").unwrap_or(0);
    }
    if !is_pod {
        return 0;
    }
    let (side, name) = match resource.split_once('.') {
        Some((side @ ("requests" | "limits"), name)) => (side, name),
        _ => ("requests", resource),
    };
    let amount = |holder: &Value| holder["resources"][side][name].as_str().and_then(nanos);
    let spec = &object["spec"];
    // Init containers and overhead can only add to this. Too little merely costs the waiter one refusal.
    amount(spec).unwrap_or_else(|| {
        spec["containers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(amount)
            .fold(0, u128::saturating_add)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_name_in_a_quota_has_its_amount() {
        let container = json!({"resources": {"requests": {"cpu": "500m", "nvidia.com/gpu": "1"}, "limits": {"cpu": "2"}}});
        let pod = json!({"spec": {"containers": [container, container]}});
        for (count, resource, expected) in [
            ("count/pods", "pods", "1"),
            ("count/pods", "cpu", "1"),
            ("count/pods", "limits.cpu", "4"),
            ("count/pods", "requests.nvidia.com/gpu", "2"),
            ("count/pods", "requests.memory", "0"),
            ("count/jobs.batch", "count/jobs.batch", "1"),
            ("count/jobs.batch", "pods", "0"),
        ] {
            assert_eq!(
                Some(of(&pod, count, resource)),
                nanos(expected),
                "{count} {resource}"
            );
        }
    }
}
