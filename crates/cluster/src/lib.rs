//! How to reach a cluster, and how to know its state without asking again.
//!
//! [`Kubeconfig`] finds credentials, a [`Connection`] turns them into clients, a [`Collection`]
//! makes single requests and a [`Cache`] follows a collection by watching. [`Election`] decides
//! which replica may write.

mod cache;
mod collection;
mod connection;
mod error;
mod fence;
mod kubeconfig;
mod lease;
mod object;

pub use cache::{Cache, CacheOptions, Cached, Found, Trouble, TroubleKind};
pub use collection::Collection;
pub use connection::{Connection, ConnectionOptions, Outage, RequestMetrics};
pub use error::{RequestError, describe};
pub use fence::Fence;
pub use kubeconfig::{Credentials, Kubeconfig, KubeconfigError};
pub use lease::Election;
pub use object::{Key, RawObject};
