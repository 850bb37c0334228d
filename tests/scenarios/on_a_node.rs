//! Tests that need containers to run. They are skipped, by name, where there is no real node.

mod archive;
mod arrays;
mod cli;
pub mod connectors;
mod containers;
mod convert;
mod daily;
mod dask;
mod failover;
mod images;
mod install;
mod jobs;
mod kubelet;
mod members;
mod obstacles;
mod outcomes;
mod privacy;
mod python;
mod recipes;
mod runner;
mod s3;
mod sdk;
mod stopping;
