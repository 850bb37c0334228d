//! The controller with the real plugins, against an API server in memory and on a paused clock.

mod engines;
mod handles;
mod leadership;
mod objects;
mod pods;
mod replica;
mod rig;
mod simulation;
