//! Reads an object only as far as the end of its metadata, which the API server writes before the spec and the status.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};

pub fn read<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<T> {
    let mut found = None;
    // serde_json takes the fields that are left unread for an error, so the metadata does not come in the result.
    let result = serde_json::Deserializer::from_str(json).deserialize_map(Search(&mut found));
    found.ok_or_else(|| result.err().unwrap_or_else(|| Error::missing_field("metadata")))
}

struct Search<'a, T>(&'a mut Option<T>);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Metadata,
    #[serde(other)]
    Other,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Search<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(field) = fields.next_key()? {
            if let Field::Metadata = field {
                *self.0 = Some(fields.next_value()?);
                break;
            }
            fields.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_the_objects_own_metadata_or_says_why_not() {
        for (json, expected) in [
            (r#"{"metadata": 1, "spec": {"metadata": 2}}"#, Ok(1)),
            (r#"{"spec": {"metadata": 2}, "metadata": 1}"#, Ok(1)),
            (r#"{"spec": {"metadata": 2}}"#, Err("missing field")),
            (r#"{"metadata": "one"}"#, Err("invalid type")),
            (r#"{"kind": "Pod", "meta"#, Err("EOF")),
            ("<html>", Err("expected value")),
        ] {
            match (super::read::<u8>(json), expected) {
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{json}: {error}"),
                (found, expected) => assert_eq!(found.ok(), expected.ok(), "{json}"),
            }
        }
    }
}
