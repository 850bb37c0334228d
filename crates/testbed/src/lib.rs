//! A real local cluster, and the means to inject faults into it. Run anything here inside `tests/cluster/run`.
//!
//! ```text
//! Operator ──> Proxy (faults) ──> kube-apiserver ──> Webhook
//!                                   ^        ^
//!                 StandIn or real kubelet    Checker (the promises)
//! ```

pub mod checker;
pub mod cluster;
pub mod fake_api;
pub mod kubelet_logs;
pub mod ledger;
pub mod machine;
pub mod node;
pub mod process;
pub mod proxy;
pub mod receiver;
pub mod scenario;
pub mod server;
pub mod spec;
pub mod wait;
pub mod webhook;

use std::path::{Path, PathBuf};

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
