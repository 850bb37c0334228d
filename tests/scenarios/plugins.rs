//! Work other than Pods, and what every plugin must do.

mod conformance;
mod resources;
mod sleep;
