//! What a team needs to share the operator: limits, priorities, suspending, and health that tools can read.

mod concurrency;
mod controls;
mod health;
