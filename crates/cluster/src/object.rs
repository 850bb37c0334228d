//! Objects as the API server sends them.

mod metadata;

use std::{borrow::Cow, fmt};

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};
use serde_json::value::RawValue;
use taskaction_api::Key;

/// An object as the server sent it, of which only the identity has been read.
///
/// The rest stays unparsed, so one malformed object cannot fail a whole list or watch.
#[derive(Clone)]
pub struct RawObject {
    identity: ObjectMeta,
    json: Box<str>,
}

impl RawObject {
    pub(crate) fn from_json(json: Box<str>) -> serde_json::Result<Self> {
        // A reply that is damaged after its metadata must not be cached as that version of the object.
        serde_json::from_str::<IgnoredAny>(&json)?;
        Self::from_valid_json(json)
    }

    fn from_valid_json(json: Box<str>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }

        let metadata: Identity = metadata::read(&json)?;
        let identity = ObjectMeta {
            name: metadata.name,
            namespace: metadata.namespace,
            resource_version: metadata.resource_version,
            uid: metadata.uid,
            ..ObjectMeta::default()
        };
        Ok(Self { identity, json })
    }

    pub fn key(&self) -> Key {
        Key::new(
            self.identity.namespace.as_deref().unwrap_or(""),
            self.identity.name.as_deref().unwrap_or(""),
        )
    }

    pub fn uid(&self) -> &str {
        self.identity.uid.as_deref().unwrap_or("")
    }

    pub fn resource_version(&self) -> &str {
        self.identity.resource_version.as_deref().unwrap_or("")
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.len()
    }

    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(&self.json)
    }

    /// Parses its `metadata`, and reads no further.
    pub fn parse_metadata<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        metadata::read(&self.json)
    }
}

impl fmt::Debug for RawObject {
    /// Prints only the key, because the object may be a Secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawObject({})", self.key())
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_valid_json(Box::<RawValue>::deserialize(deserializer)?.into()).map_err(D::Error::custom)
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.identity
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.identity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_cut_anywhere_is_refused() {
        let json = r#"{"metadata": {"name": "a"}, "spec": {"sleep": "1s"}}"#;
        assert_eq!(
            RawObject::from_json(json.into()).unwrap().key(),
            Key::new("", "a")
        );
        for end in 0..json.len() {
            assert!(RawObject::from_json(json[..end].into()).is_err(), "{end}");
        }
    }
}
