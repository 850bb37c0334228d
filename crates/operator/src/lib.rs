//! The operator's process: its flags, its leader election and its HTTP endpoints.
//!
//! A replica works only while the installed CRD has every field that it writes and, with leader
//! election, while it holds the Lease. Otherwise its controller, from
//! `taskaction-controller`, only keeps its caches warm. `wiring.rs` shows how a controller is put together.
//!
//! ```text
//! process ──> supervisor: CRD check, Lease ──> wiring ──> Controller
//!    └──────> http: /metrics, /healthz, /readyz
//! ```
//!
//! To add a plugin of your own, call [`main_with`] from your `main`.

mod crd_check;
mod http;
mod pacing;
mod process;
mod reload;
mod supervisor;
mod target_clients;
mod wiring;

pub use process::{main, main_with};
pub use wiring::Extension;
