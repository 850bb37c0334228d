//! How to reach a cluster, and how to know its state without asking again.
//!
//! [`Kubeconfig`] finds credentials, a [`Connection`] turns them into clients, a [`Collection`]
//! makes single requests and a [`Cache`] follows a collection by watching. [`Election`] decides
//! which replica may write.

mod breaker;
mod cache;
mod collection;
mod connection;
mod kubeconfig;
mod lease;
mod object;

pub use breaker::Outage;
pub use cache::{Cache, CacheOptions, Cached, Found, Trouble, TroubleKind};
pub use collection::{Collection, describe};
pub use connection::{Connection, ConnectionOptions, Fence, RequestError, RequestMetrics};
pub use kubeconfig::{Credentials, Kubeconfig, KubeconfigError};
pub use lease::Election;
pub use object::{Key, RawObject};
