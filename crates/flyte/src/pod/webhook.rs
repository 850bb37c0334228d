//! Asks Flyte's webhook for a task's secrets.

use std::{collections::BTreeMap, fmt::Write};

use data_encoding::Specification;

use super::secrets::wanted;
use crate::{
    messages::core::{Secret, secret::MountType},
    settings::SecretMode,
    task::FlyteTask,
};

pub fn mark(
    task: &FlyteTask,
    labels: &mut BTreeMap<String, String>,
    annotations: &mut BTreeMap<String, String>,
) {
    if task.settings.secret_mode == SecretMode::Webhook {
        for (index, secret) in wanted(task).iter().enumerate() {
            labels.insert("inject-flyte-secrets".to_owned(), "true".to_owned());
            annotations.insert(format!("flyte.secrets/s{index}"), annotation(secret));
        }
    }
}

/// The secret in protobuf's text format, in Flyte's own base32.
fn annotation(secret: &Secret) -> String {
    let quoted =
        |text: &String| (!text.is_empty()).then(|| format!("\"{}\"", text.as_bytes().escape_ascii()));
    let mount = Some(secret.mount_requirement()).filter(|mount| *mount != MountType::Any);
    let fields = [
        ("group", quoted(&secret.group)),
        ("group_version", quoted(&secret.group_version)),
        ("key", quoted(&secret.key)),
        (
            "mount_requirement",
            mount.map(|mount| mount.as_str_name().to_owned()),
        ),
        ("env_var", quoted(&secret.env_var)),
    ];
    let mut text = String::new();
    for (name, value) in fields
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    {
        let _ = writeln!(text, "{name}: {value}");
    }
    let mut base32 = Specification::new();
    base32.symbols.push_str("abcdefghijklmnopqrstuvwxyz123456");
    base32
        .encoding()
        .map(|base32| base32.encode(text.as_bytes()))
        .unwrap_or_default()
}
