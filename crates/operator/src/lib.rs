//! The operator: wiring around the lifecycle and the plugins.
//!
//! ```text
//! supervisor ── CRD is right, lease is ours ──> term: fresh caches ──> queue ──> workers ──> reconcile
//! ```

mod action;
mod config;
mod crd_gate;
mod events;
mod http;
mod metrics;
mod preview;
mod process;
mod queue;
mod reconcile;
mod sites;
mod supervisor;
mod term;
mod workers;

pub use config::{Config, ConfigError, Targets};
pub use preview::{Rendered, preview};
pub use process::{main, main_with};
pub use term::Extension;
