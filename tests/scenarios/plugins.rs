//! Work other than Pods, and what every plugin must do.

pub mod conformance;
mod resources;
mod sleep;
