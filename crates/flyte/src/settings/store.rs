//! `storage`: Flyte's object store.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::uri::Uri;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Store {
    pub r#type: Option<String>,
    pub container: String,
    pub enable_multicontainer: bool,
    pub stow: Stow,
    /// The older form of an S3 store's `stow.config`.
    connection: BTreeMap<String, String>,
    pub limits: Limits,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Stow {
    kind: Option<String>,
    config: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Limits {
    #[serde(rename = "maxDownloadMBs")]
    pub max_download_mbs: u64,
}

impl Store {
    pub fn kind(&self) -> &str {
        match self.r#type.as_deref() {
            Some(kind @ ("local" | "mem" | "redis")) => kind,
            _ => self.stow.kind.as_deref().unwrap_or("s3"),
        }
    }

    /// `stow.config`, with lower-case keys and no empty values.
    pub fn config(&self) -> BTreeMap<String, String> {
        let older = self.connection.iter().map(|(key, value)| {
            (
                key.replace("access-key", "access_key_id").replace('-', "_"),
                value,
            )
        });
        let entries = older.chain(self.stow.config.iter().map(|(key, value)| (key.clone(), value)));
        entries
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.to_lowercase(), value.clone()))
            .collect()
    }

    /// The configured bucket. Local files are never one.
    pub fn bucket(&self) -> Option<Uri> {
        let scheme = match self.kind() {
            "s3" => "s3",
            "google" => "gs",
            "azure" => "abfs",
            _ => return None,
        };
        format!("{scheme}://{}", self.container)
            .parse()
            .ok()
            .filter(|_| !self.container.is_empty())
    }
}
