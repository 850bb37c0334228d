//! Runs the TaskActions that Flyte 2's control plane creates, in place of Flyte's executor.
//!
//! Flyte describes a task as a protobuf template, keeps its inputs and outputs in an object store, and
//! expects events about its progress. None of that reaches the controller. [`Flyte`] is a *frontend*,
//! which translates such a spec into ordinary work, sets the status fields that only Flyte reads, and
//! sends the events.
//!
//! The work is run by two plugins. [`Flyte::plugin`] takes tasks: it asks Flyte's cache, hands the Pod, the
//! sleep or an engine's object to the built-in plugins, or the job to a connector, and afterwards reads the task's `error.pb`.
//! [`Flyte::condition_plugin`] takes conditions, which only wait for a signal.

mod action;
mod cache;
mod condition;
mod connector;
mod engine;
mod error_file;
mod events;
mod frontend;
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

pub use action::{is_flytes, is_flytes_sleep, runs_on_an_engine};
pub use condition::{Condition, signal_value};
pub use frontend::{FINALIZER, Flyte};
pub use settings::{Options, Settings, SettingsError};
pub use task::describe_template;
pub use taskaction_controller::{FollowUp, FrontendAction as FlyteAction, Metadata};
