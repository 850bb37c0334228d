//! Talks to Kubernetes API servers. It knows nothing of TaskActions.
//!
//! ```text
//! Kubeconfig ──> Credentials ──> Connection ──> Client ─┬─> Collection: one request
//!                                                       ├─> Cache: list and watch
//!                                                       └─> Election: a Lease
//! ```
//!
//! A [`Connection`] is one cluster. It reloads its credentials when they change or are rejected, and
//! puts a timeout on every request. A [`Collection`] is one resource in that cluster, such as its Pods.
//!
//! A [`Cache`] is what client-go calls an informer: it lists and watches a collection, and keeps a
//! small decoded form of each object. Unlike an informer it also stores the responses to our own
//! requests, so it never shows an object as it was before our last write.
//!
//! An [`Election`] decides which replica is the leader. Every replica's clients carry a [`Fence`], which
//! lets them do more than list and watch only while no other replica can hold the Lease.

mod cache;
mod circuit_breaker;
mod collection;
mod connection;
mod error;
mod fence;
mod kubeconfig;
mod lease;
mod managed_fields;
mod object;
mod outage;

pub use cache::{Cache, CacheOptions, Cached, Found, WatchError, WatchErrorKind};
pub use circuit_breaker::CircuitBreaker;
pub use collection::Collection;
pub use connection::{Connection, ConnectionOptions, RequestMetrics, ResponseTime};
pub use error::{OBJECT_LIMIT, RequestError, describe};
pub use fence::Fence;
pub use kubeconfig::{Credentials, Kubeconfig, KubeconfigError};
pub use lease::Election;
pub use managed_fields::ManagedFields;
pub use object::RawObject;
pub use outage::Outage;
pub use taskaction_api::Key;
