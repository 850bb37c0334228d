//! Several places to run, on two real API servers with real RBAC.

mod absence;
mod failover;
mod rig;
