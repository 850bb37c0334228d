//! The kinds that the administrator lets actions create.

use kube::api::ApiResource;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AllowedKind {
    api_version: String,
    kind: String,
    /// The plural in its URLs, if that is not the kind in lower case with an `s`.
    resource: Option<String>,
}

impl AllowedKind {
    pub fn defaults() -> Vec<Self> {
        vec![Self {
            api_version: "batch/v1".to_owned(),
            kind: "Job".to_owned(),
            resource: None,
        }]
    }

    pub(crate) fn to_resource(&self) -> ApiResource {
        let (group, version) = self
            .api_version
            .split_once('/')
            .unwrap_or(("", &self.api_version));
        ApiResource {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            plural: self
                .resource
                .clone()
                .unwrap_or_else(|| format!("{}s", self.kind.to_lowercase())),
        }
    }
}
