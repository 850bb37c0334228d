//! Uses every field, variant and method of the items in `moved.txt`, as the release had them.

#![allow(deprecated, unused_variables)]

use taskaction_flyte::{FlyteAction, FollowUp, Metadata};
use taskaction_operator::{Config, ConfigError, Rendered, Targets};
use taskaction_plugins::Fate;

pub fn flyte(action: FlyteAction<'_>, follow_up: FollowUp) {
    let FlyteAction { subject, spec, metadata: Metadata { labels, annotations } } = action;
    let FollowUp { release, labels, delete, wake_at } = follow_up;
}

pub fn operator(rendered: Rendered) {
    let Rendered { target, is_remote, kind, workload, skipped, .. } = rendered;
    match Config::from_files(None, Vec::new()) {
        Ok(config) => {
            let Config { kubeconfig, namespaces, http_addr, leader_elect, lease_namespace, lease_name, .. } = &config;
            let Config { policy, start_grace, concurrency, request_timeout, watch_timeout, .. } = &config;
            let Config { verdict_rules, flyte, targets, allowed_kinds, .. } = &config;
            let _ = (Targets::get(targets, "local"), targets.choices(&[]), targets.check(&[]));
        }
        Err(ConfigError::Setting { key, problem }) => {}
        Err(ConfigError::File(_) | ConfigError::Flyte(_)) | Err(_) => {}
    }
}

pub fn plugins(fate: Fate) {
    let (Fate::Collected | Fate::Ours | Fate::Disowned) = fate;
}
