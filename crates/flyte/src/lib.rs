//! Flyte 2 at the edge: its messages, settings, storage and services.
//!
//! A Flyte action is translated into the same `Task` as any other. [`Flyte::plugin`] wraps the
//! plugin that runs it with what Flyte adds: the cache before, and `error.pb` after.

mod action;
mod cache;
mod condition;
mod error_file;
mod events;
mod executor;
pub mod messages;
mod placeholders;
mod plugin;
mod pod;
mod rpc;
mod settings;
mod storage;
mod task;
#[cfg(test)]
mod tests;
mod uri;

pub use action::{FlyteAction, Metadata, is_flytes, is_flytes_sleep};
pub use condition::{Condition, signal_value};
pub use executor::{FINALIZER, Flyte, FollowUp};
pub use settings::{Options, Settings, SettingsError};
pub use task::describe_template;
