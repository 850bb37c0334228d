//! The controller with the real plugins, against an API server in memory and on a paused clock.

mod handles;
mod objects;
mod pods;
mod rig;
mod simulation;
