//! The API server's note of who has set which field of an object.
//!
//! It is about half of a small object's size, and each write updates it. Once it has been cleared, the server
//! keeps it no more until the next server-side apply.

use serde::Deserialize;
use serde_json::{Value, json};

/// `metadata.managedFields`.
#[derive(Default, Deserialize)]
pub struct ManagedFields(Vec<Entry>);

#[derive(Deserialize)]
struct Entry {
    operation: Option<Operation>,
}

#[derive(Deserialize, PartialEq)]
enum Operation {
    Apply,
    #[serde(other)]
    Other,
}

impl ManagedFields {
    /// Whether someone has used server-side apply, and may need them to take their fields back.
    pub fn has_an_applier(&self) -> bool {
        self.0
            .iter()
            .any(|entry| entry.operation == Some(Operation::Apply))
    }

    /// The value that clears them. An empty list would leave them as they are.
    pub fn cleared() -> Value {
        json!([{}])
    }
}
