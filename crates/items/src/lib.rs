//! The items of an array. The runner links this crate, so it knows nothing of Kubernetes' types.
//!
//! [`Items`] gives each index its variables, and [`Indexes`] is a set of indexes. For a Pod that runs several items, the
//! operator gives the runner a [`Batch`] and [`Instructions`], and reads its [`Progress`] from the termination message.

mod indexes;
mod items;
mod protocol;

pub use indexes::{Indexes, InvalidIndexes};
pub use items::{ItemValue, Items, Variables, is_variable_name};
pub use protocol::{
    BATCH_VARIABLE, Batch, INSTRUCTIONS_VARIABLE, Instructions, ItemFailure, Progress, in_pieces, join_pieces,
};

/// The variable that has an item's index, from 0.
pub const INDEX_VARIABLE: &str = "TASKACTION_INDEX";
/// The variable that has the number of the attempt, from 1.
pub const ATTEMPT_VARIABLE: &str = "TASKACTION_ATTEMPT";

/// `text` as a Pod must have it, since the kubelet expands `$(NAME)` and halves `$$`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// What the runner puts before each line that an item prints.
pub fn line_mark(index: u32) -> String {
    format!("[{index}] ")
}

/// The runner's path in its image. The operator fills in the image of an init container that has this command and none.
pub const RUNNER_PROGRAM: &str = "/taskaction-runner";
/// For `taskaction-runner unpack`, in pieces: a list of the mode and the base64 content of each file.
pub const FILES_VARIABLE: &str = "TASKACTION_FILES";
