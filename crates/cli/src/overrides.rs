//! Applies the flags that `run` and `retry` share to a spec.

mod copy;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use taskaction_api::pod_templates::pod_specs;

use self::copy::Files;
use crate::{
    Error,
    arguments::{Container, Limits, Overrides},
};

/// `of_items` names the variables of an array's items.
pub fn apply(spec: &mut Value, flags: &Overrides, of_items: &BTreeSet<String>) -> Result<(), Error> {
    set_limits(spec, &flags.limits);
    let flags = &flags.container;
    if *flags == Container::default() {
        return Ok(());
    }
    let files = Files::read(&flags.copy)?;
    let primary = spec["primaryContainer"].clone();
    let mut has_changed = false;
    for field in ["template", "resource"] {
        for fields in spec.get_mut(field).into_iter().flat_map(pod_specs) {
            let mut pod = Value::Object(fields.clone());
            let is_main = |it: &Value| it.is_object() && (primary.is_null() || it["name"] == primary);
            let Some(index) = pod["containers"]
                .as_array()
                .into_iter()
                .flatten()
                .position(is_main)
            else {
                continue;
            };
            let mut main = pod["containers"][index].take();
            change_container(&mut main, flags, of_items);
            change_pod(&mut pod, &mut main, flags);
            files.install(&mut pod, &mut main);
            pod["containers"][index] = main;
            *fields = pod.as_object().cloned().unwrap_or_default();
            has_changed = true;
        }
    }
    has_changed.then_some(()).ok_or(Error::Input(
        "these flags change a container, and the action has none".to_owned(),
    ))
}

fn change_container(main: &mut Value, flags: &Container, of_items: &BTreeSet<String>) {
    // A shell has already had its turn, so only an item's variables are left for the kubelet to expand.
    let literal = |text: &String| {
        let restore = |text: String, name| text.replace(&format!("$$({name})"), &format!("$({name})"));
        of_items.iter().fold(taskaction_items::literal(text), restore)
    };
    if let Some(image) = &flags.image {
        main["image"] = json!(image);
    }
    if !flags.command.is_empty() {
        main["command"] = flags.command.iter().map(literal).collect();
        main.as_object_mut().map(|fields| fields.remove("args"));
    }
    for (name, value) in &flags.env {
        replace_or_push(
            &mut main["env"],
            "name",
            json!({"name": name, "value": literal(value)}),
        );
    }
    for (list, resource, amount) in [
        ("requests", "cpu", &flags.cpu),
        ("requests", "memory", &flags.memory),
        ("limits", "memory", &flags.memory),
    ] {
        if let Some(amount) = amount {
            set(main, &["resources", list, resource], json!(amount));
        }
    }
    for (resource, amount) in &flags.limit {
        set(main, &["resources", "limits", resource], json!(amount));
    }
}

fn change_pod(pod: &mut Value, main: &mut Value, flags: &Container) {
    if let Some(name) = &flags.service_account {
        pod["serviceAccountName"] = json!(name);
    }
    for (key, value) in &flags.node_selector {
        set(pod, &["nodeSelector", key], json!(value));
    }
    for (secret, path) in &flags.secret {
        let Some(path) = path else {
            push(&mut main["envFrom"], json!({"secretRef": {"name": secret}}));
            continue;
        };
        let name = unused_name(pod, "secret");
        mount(main, json!({"name": name, "mountPath": path, "readOnly": true}));
        push(
            &mut pod["volumes"],
            json!({"name": name, "secret": {"secretName": secret}}),
        );
    }
    for (claim, path) in &flags.volume {
        // A kubelet cannot mount two volumes of one claim.
        let mut volumes = pod["volumes"].as_array().into_iter().flatten();
        let known = volumes
            .find(|it| it["persistentVolumeClaim"]["claimName"] == *claim)
            .map(|it| it["name"].clone());
        let name = known.unwrap_or_else(|| json!(unused_name(pod, "claim")));
        mount(main, json!({"name": name, "mountPath": path}));
        replace_or_push(
            &mut pod["volumes"],
            "name",
            json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}),
        );
    }
}

fn set_limits(spec: &mut Value, flags: &Limits) {
    let rules = [
        ("Fail", &flags.fail_on_exit_codes),
        ("Ignore", &flags.ignore_exit_codes),
    ]
    .into_iter();
    let rules: Vec<_> = rules
        .filter(|(_, codes)| !codes.is_empty())
        .map(|(action, codes)| json!({"values": codes, "action": action}))
        .collect();
    for (field, value) in [
        ("concurrency", json!(flags.concurrency)),
        ("priority", json!(flags.priority)),
        (
            "onExitCodes",
            json!(Some(rules).filter(|rules| !rules.is_empty())),
        ),
        ("retries", json!(flags.retries)),
        ("maxRelaunches", json!(flags.max_relaunches)),
        ("retryBackoff", json!(flags.retry_backoff)),
        ("timeout", json!(flags.timeout)),
        ("queueTimeout", json!(flags.queue_timeout)),
        ("deadline", json!(flags.deadline)),
        (
            "ttlSecondsAfterFinished",
            json!(flags.ttl.map(|ttl| ttl.as_secs())),
        ),
        (
            "targets",
            json!(Some(&flags.targets).filter(|names| !names.is_empty())),
        ),
    ] {
        if !value.is_null() {
            spec[field] = value;
        }
    }
}

/// Whatever is in the way becomes a map.
pub fn set(value: &mut Value, path: &[&str], new: Value) {
    *path.iter().fold(value, |parent, step| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[step]
    }) = new;
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        other => *other = json!([item]),
    }
}

/// A replaced item keeps its place, since later variables may refer to it.
fn replace_or_push(list: &mut Value, key: &str, item: Value) {
    match list
        .as_array_mut()
        .into_iter()
        .flatten()
        .rfind(|it| it[key] == item[key])
    {
        Some(old) => *old = item,
        None => push(list, item),
    }
}

fn mount(main: &mut Value, mount: Value) {
    replace_or_push(&mut main["volumeMounts"], "mountPath", mount);
}

/// For a new volume.
fn unused_name(pod: &Value, stem: &str) -> String {
    let is_unused = |name: &String| {
        pod["volumes"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|it| it["name"] != *name)
    };
    (1..=u32::MAX)
        .map(|number| format!("{stem}-{number}"))
        .find(is_unused)
        .unwrap_or_default()
}
