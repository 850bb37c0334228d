//! The messages of `flyteidl2.connector`, under Flyte's field numbers.
//!
//! A template, inputs and outputs pass through as bytes, since they may hold fields that only the connector knows.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Enumeration, Message};

use crate::messages::core::{Identifier, Identity, TaskLog};

#[derive(Message)]
pub struct CreateRequest {
    #[prost(bytes = "bytes", tag = "1")]
    pub inputs: Bytes,
    #[prost(bytes = "vec", tag = "2")]
    pub template: Vec<u8>,
    #[prost(string, tag = "3")]
    pub output_prefix: String,
    #[prost(message, tag = "4")]
    pub metadata: Option<ExecutionMetadata>,
    #[prost(message, tag = "5")]
    pub connection: Option<Connection>,
}

#[derive(Message)]
pub struct CreateResponse {
    #[prost(bytes = "vec", tag = "1")]
    pub resource_meta: Vec<u8>,
}

/// For `GetTask` and for `DeleteTask`, which has no `output_prefix` and ignores it.
#[derive(Clone, Message)]
pub struct JobRequest {
    #[prost(bytes = "vec", tag = "2")]
    pub resource_meta: Vec<u8>,
    #[prost(message, tag = "3")]
    pub category: Option<Category>,
    #[prost(string, tag = "4")]
    pub output_prefix: String,
    #[prost(message, tag = "5")]
    pub connection: Option<Connection>,
}

#[derive(Message)]
pub struct GetResponse {
    #[prost(message, tag = "1")]
    pub resource: Option<Resource>,
}

#[derive(Clone, Message)]
pub struct Resource {
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub outputs: Option<Bytes>,
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(message, repeated, tag = "4")]
    pub log_links: Vec<TaskLog>,
    #[prost(enumeration = "Phase", tag = "5")]
    pub phase: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Phase {
    Undefined = 0,
    Queued = 1,
    Running = 2,
    Succeeded = 3,
    Aborted = 4,
    Failed = 5,
    Initializing = 6,
    WaitingForResources = 7,
    RetryableFailed = 8,
}

impl Resource {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Phase::Succeeded | Phase::Aborted | Phase::Failed | Phase::RetryableFailed)
    }
}

#[derive(Message)]
pub struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pub connectors: Vec<Connector>,
}

#[derive(Message)]
pub struct Connector {
    #[prost(message, repeated, tag = "4")]
    pub categories: Vec<Category>,
}

/// A task type, and its version.
#[derive(Clone, PartialEq, Message)]
pub struct Category {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub version: i32,
}

#[derive(Clone, Message, serde::Deserialize)]
#[prost(skip_debug)]
#[serde(default)]
pub struct Connection {
    #[prost(string, tag = "1")]
    #[serde(alias = "taskType")]
    pub task_type: String,
    /// In a template the values are the names of secrets. In a request they are the secrets themselves.
    #[prost(btree_map = "string, string", tag = "2")]
    pub secrets: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub configs: BTreeMap<String, String>,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

#[derive(Message)]
pub struct ExecutionMetadata {
    #[prost(message, tag = "1")]
    pub id: Option<ExecutionId>,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
    #[prost(string, tag = "5")]
    pub service_account: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub environment: BTreeMap<String, String>,
    #[prost(message, tag = "11")]
    pub identity: Option<Identity>,
}

#[derive(Message)]
pub struct ExecutionId {
    #[prost(message, tag = "1")]
    pub task: Option<Identifier>,
    #[prost(message, tag = "2")]
    pub node: Option<NodeId>,
    /// From 0.
    #[prost(uint32, tag = "3")]
    pub retry: u32,
}

#[derive(Message)]
pub struct NodeId {
    #[prost(string, tag = "1")]
    pub action: String,
    #[prost(message, tag = "2")]
    pub run: Option<RunId>,
}

#[derive(Message)]
pub struct RunId {
    #[prost(string, tag = "1")]
    pub project: String,
    #[prost(string, tag = "2")]
    pub domain: String,
    #[prost(string, tag = "4")]
    pub name: String,
}
