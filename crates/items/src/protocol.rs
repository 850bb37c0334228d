//! What the operator and the runner tell each other. A Pod can outlive an upgrade, so fields may only be added.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Indexes, Items};

/// Its pieces hold a [`Batch`].
pub const BATCH_VARIABLE: &str = "TASKACTION_BATCH";
/// Its pieces hold the [`Instructions`].
pub const INSTRUCTIONS_VARIABLE: &str = "TASKACTION_RUNNER";

/// Linux allows one variable 128 KiB.
const PIECE: usize = 100 << 10;
const PROGRESS_MARK: &str = "taskaction-runner ";

/// The items of one Pod and of its replacements.
#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    pub indexes: Indexes,
    pub items: Items,
}

/// How one Pod is to run its batch.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instructions {
    /// The template's `command` and `args`, with `$(NAME)` yet to be expanded.
    pub command: Vec<String>,
    /// The template's variables that refer to others, and so must be expanded for each item.
    pub env: Vec<(String, String)>,
    /// The item to begin with, and the number of its attempt.
    pub next: u32,
    pub attempt: u32,
    pub retries: u32,
    /// The pause before each retry. The last stands for all later ones.
    pub pauses: Vec<Duration>,
    pub timeout: Option<Duration>,
    /// How long an item that has timed out may take to stop.
    pub grace: Duration,
    /// After these exit codes there is no retry.
    pub final_codes: Vec<i32>,
    /// After these the item runs again without spending one, up to `max_relaunches` times.
    pub ignored_codes: Vec<i32>,
    pub max_relaunches: u32,
    pub progress_file: String,
}

/// How far one Pod has come. Items run in turn, so all before `next` have ended, and have succeeded unless listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The first item that this Pod was given.
    pub first: u32,
    pub next: u32,
    /// The number of the attempt at `next`.
    pub attempt: u32,
    pub failed: Vec<(ItemFailure, Indexes)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ItemFailure {
    Exit(i32),
    Timeout,
    /// The command could not be started.
    Start,
}

impl Progress {
    /// The kubelet keeps 12 KiB of a Pod's messages, in equal shares. This leaves room for eight containers.
    pub const LIMIT: usize = 1536;

    pub fn to_message(&self) -> String {
        format!(
            "{PROGRESS_MARK}{}",
            serde_json::to_string(self).unwrap_or_default()
        )
    }

    /// `None` for any other termination message.
    pub fn from_message(message: &str) -> Option<Self> {
        serde_json::from_str(message.strip_prefix(PROGRESS_MARK)?).ok()
    }

    pub fn note_failure(&mut self, index: u32, failure: ItemFailure) {
        match self.failed.iter_mut().find(|(known, _)| *known == failure) {
            Some((_, indexes)) => indexes.add(&index.into()),
            None => self.failed.push((failure, index.into())),
        }
    }
}

/// `value` as JSON, in the variables `NAME_0`, `NAME_1` and so on.
pub fn in_pieces(name: &str, value: &impl Serialize) -> Vec<(String, String)> {
    let json = serde_json::to_string(value).unwrap_or_default();
    let mut rest = json.as_str();
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE));
        pieces.push((format!("{name}_{}", pieces.len()), piece.to_owned()));
    }
    pieces
}

/// Takes the pieces of `name` out of `variables`.
pub fn join_pieces(name: &str, variables: &mut BTreeMap<OsString, OsString>) -> String {
    let piece = |number: u32| {
        variables
            .remove(OsStr::new(&format!("{name}_{number}")))?
            .into_string()
            .ok()
    };
    (0..u32::MAX).map_while(piece).collect()
}
