//! Requests and limits.

use k8s_openapi::{api::core::v1::Container, apimachinery::pkg::api::resource::Quantity};
use taskaction_api::quantity;
use taskaction_lifecycle::Fault;

use crate::{settings::K8s, task::bad_task};

/// The primary container gets a request and a limit for each resource that Flyte manages. Others
/// keep what they have: Flyte would give them a limit of zero, below their request.
pub fn settle(
    container: &mut Container,
    is_primary: bool,
    accelerator: &str,
    config: &K8s,
) -> Result<(), Fault> {
    let resources = container.resources.get_or_insert_default();
    let requests = resources.requests.get_or_insert_default();
    let limits = resources.limits.get_or_insert_default();
    for side in [&mut *requests, &mut *limits] {
        if let Some(count) = side.remove("gpu") {
            side.insert(accelerator.to_owned(), count);
        }
    }
    let managed = [
        ("cpu", Some(config.default_cpus.as_deref().unwrap_or("1000m"))),
        (
            "memory",
            Some(config.default_memory.as_deref().unwrap_or("1024Mi")),
        ),
        ("ephemeral-storage", None),
        (accelerator, None),
    ];
    for (name, default) in managed {
        if is_primary {
            let request = requests
                .get(name)
                .or(limits.get(name))
                .cloned()
                .or(default.map(|text| Quantity(text.to_owned())));
            if let Some(request) = request {
                limits.entry(name.to_owned()).or_insert_with(|| request.clone());
                requests.insert(name.to_owned(), request);
            }
        }
        if let (Some(request), Some(limit)) = (requests.get_mut(name), limits.get(name))
            && (1..amount(name, request)?).contains(&amount(name, limit)?)
        {
            request.clone_from(limit);
        }
    }
    Ok(())
}

fn amount(resource: &str, Quantity(text): &Quantity) -> Result<u128, Fault> {
    quantity::nanos(text).ok_or_else(|| bad_task(format!("\"{text}\" is not a quantity of {resource}")))
}
