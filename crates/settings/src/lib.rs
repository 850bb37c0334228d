//! The operator's settings, which the kubectl plugin also reads for `preview`.
//!
//! [`Settings`] is what was written. Each setting can be a flag, an environment variable or a key of the
//! settings file, and they win in that order. [`Settings::resolve`] checks them, fills in the defaults,
//! and returns the [`Config`] that is in force.

mod config;
mod targets;
mod values;

pub use config::{Config, ConfigError, LogFormat, Settings};
pub use targets::{Access, SecretSource};
