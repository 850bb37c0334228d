//! Plugins run an action's work and report on it. They keep no counters and decide no retries:
//! the lifecycle does that, the same way for all of them.

mod driver;
mod fault;
pub mod marks;
mod plugin;
pub mod pod;
mod registry;
pub mod resource;
mod site;
mod sleep;
mod target;
mod task;
mod workload;

pub use fault::{fault, judge_refusal};
pub use plugin::Plugin;
pub use registry::{Environment, Registry};
pub use site::{Common, Place, Site, Waker};
pub use target::{PodOverrides, Target};
pub use task::{Task, Work};
pub use workload::{Container, Fate, Workload};
