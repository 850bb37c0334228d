//! What a Pod requests, as the scheduler counts it.

use taskaction_api::{Amounts, quantity::nanos};
use taskaction_lifecycle::MIB;

use super::wire::{Pod, Resources};

const MILLI: u128 = 1_000_000;
const ONE: u128 = 1_000_000_000;

pub fn of(pod: &Pod) -> Amounts {
    let (sidecars, steps): (Vec<_>, Vec<_>) = pod
        .spec
        .init_containers
        .iter()
        .partition(|it| pod.is_sidecar(&it.name));
    let lasting = pod
        .spec
        .containers
        .iter()
        .chain(sidecars)
        .map(|it| amounts(&it.resources))
        .sum();
    let others = steps
        .into_iter()
        .map(|it| &it.resources)
        .chain([&pod.spec.resources]);
    others.fold(lasting, |most: Amounts, resources| {
        most.with(amounts(resources), i64::max)
    })
}

/// The API server has filled in each request that was left to follow from a limit.
fn amounts(resources: &Resources) -> Amounts {
    let total = |is_wanted: fn(&str) -> bool, unit| {
        let wanted = resources.requests.iter().filter(|(name, _)| is_wanted(name));
        let sum = wanted
            .filter_map(|(_, amount)| nanos(amount))
            .fold(0, u128::saturating_add);
        sum.div_ceil(unit).try_into().unwrap_or(i64::MAX)
    };
    Amounts {
        millicores: total(|name| name == "cpu", MILLI),
        mebibytes: total(|name| name == "memory", MIB),
        gpus: total(
            |name| name.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&name),
            ONE,
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn containers_add_up_and_an_init_container_counts_only_if_it_needs_more() {
        let asking = |name: &str, requests| json!({"name": name, "resources": {"requests": requests}});
        let main = asking(
            "main",
            json!({"cpu": "1500m", "memory": "1Gi", "nvidia.com/gpu": "2"}),
        );
        let init = asking("init", json!({"cpu": "1", "memory": "3Gi"}));
        let pod = json!({"spec": {"containers": [main, asking("other", json!({"cpu": "0.1"}))], "initContainers": [init]}});
        assert_eq!(
            of(&serde_json::from_value(pod).unwrap()),
            Amounts {
                millicores: 1600,
                mebibytes: 3072,
                gpus: 2
            }
        );
    }
}
