//! What the cache keeps of a ResourceQuota.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource::Quantity};
use taskaction_api::quantity;
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_lifecycle::admission::Headroom;

pub struct Quota {
    /// With no name. The cache finds a namespace's quotas by it.
    namespace: Key,
    pub headroom: Headroom,
}

impl Cached for Quota {
    fn owner(&self) -> Option<&Key> {
        Some(&self.namespace)
    }
}

pub fn decode(quota: &RawObject) -> Quota {
    let ResourceQuota { spec, status, .. } = quota.parse().unwrap_or_default();
    let spec = spec.unwrap_or_default();
    let status = status.unwrap_or_default();
    let is_scoped = spec.scope_selector.is_some() || spec.scopes.is_some_and(|scopes| !scopes.is_empty());
    let used: BTreeMap<String, Quantity> = status.used.unwrap_or_default();
    let free = status.hard.into_iter().flatten().filter_map(|(resource, hard)| {
        let used = used
            .get(&resource)
            .and_then(|used| quantity::nanos(&used.0))
            .unwrap_or(0);
        Some((resource, quantity::nanos(&hard.0)?.saturating_sub(used)))
    });
    Quota {
        namespace: Key::new(quota.key().namespace, ""),
        headroom: Headroom {
            version: quota.resource_version().to_owned(),
            free: free.collect(),
            is_scoped,
        },
    }
}
