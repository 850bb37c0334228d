//! Flyte's protobuf messages, generated from `proto/`, and conversions of their common parts.

use std::{sync::LazyLock, time::Duration};

use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use taskaction_api::Timestamp;

pub use self::generated::flyteidl2::{cacheservice, common, connector, core, task, workflow};

#[allow(clippy::all, clippy::pedantic, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}

impl connector::Resource {
    pub fn has_ended(&self) -> bool {
        use connector::Phase;
        matches!(
            self.phase(),
            Phase::Succeeded | Phase::Aborted | Phase::Failed | Phase::RetryableFailed
        )
    }
}

impl std::fmt::Debug for connector::Connection {
    /// Prints no field, since it holds secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

/// A binary `FileDescriptorSet` of everything declared here.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).unwrap_or_default());

/// The message in proto3's JSON form.
pub fn to_json<M: Message + Name>(message: &M) -> Result<Value, String> {
    serde_json::to_value(reflect::<M>(&message.encode_to_vec())?).map_err(|error| error.to_string())
}

/// Decodes a message in a form that keeps the fields which we have not declared.
pub(crate) fn reflect<M: Name>(bytes: &[u8]) -> Result<DynamicMessage, String> {
    DynamicMessage::decode(descriptor::<M>()?, bytes).map_err(|error| error.to_string())
}

/// Reads proto3's JSON form. Fields that we have not declared are ignored.
pub fn from_json<M: Message + Name + Default>(json: Value) -> Result<M, String> {
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let dynamic = DynamicMessage::deserialize_with_options(descriptor::<M>()?, json, &options);
    dynamic
        .map_err(|error| error.to_string())?
        .transcode_to()
        .map_err(|error| error.to_string())
}

fn descriptor<M: Name>() -> Result<MessageDescriptor, &'static str> {
    POOL.get_message_by_name(&M::full_name())
        .ok_or("its type is not declared")
}

/// A message that is a field of some JSON.
#[derive(Default)]
pub(crate) struct Embedded<M>(pub M);

impl<'de, M: Message + Name + Default> Deserialize<'de> for Embedded<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_json(Value::deserialize(deserializer)?)
            .map(Self)
            .map_err(D::Error::custom)
    }
}

/// To Flyte, a duration that is absent, zero or negative is no limit.
pub(crate) fn positive(duration: Option<prost_types::Duration>) -> Option<Duration> {
    let duration = duration?;
    let nanos = Duration::from_nanos(duration.nanos.try_into().ok()?);
    Duration::from_secs(duration.seconds.try_into().ok()?)
        .checked_add(nanos)
        .filter(|length| !length.is_zero())
}

pub(crate) fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: time.as_second(),
        nanos: time.subsec_nanosecond(),
    }
}

/// A `Struct` holds every number as a double, while Kubernetes wants its integers back.
pub(crate) fn struct_to_json(object: &prost_types::Struct) -> Value {
    fn convert(value: &prost_types::Value) -> Value {
        use prost_types::value::Kind;
        match &value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::BoolValue(flag)) => (*flag).into(),
            Some(Kind::NumberValue(number)) => number
                .to_string()
                .parse::<i64>()
                .map_or((*number).into(), Value::from),
            Some(Kind::StringValue(text)) => text.as_str().into(),
            Some(Kind::ListValue(list)) => list.values.iter().map(convert).collect(),
            Some(Kind::StructValue(object)) => struct_to_json(object),
        }
    }
    object
        .fields
        .iter()
        .map(|(key, value)| (key.clone(), convert(value)))
        .collect()
}

/// prost lists every level of nesting before the cause.
pub(crate) fn brief(error: &prost::DecodeError) -> String {
    let text = error.to_string();
    let parts: Vec<_> = text.split(": ").collect();
    format!(
        "is not a valid message: {}",
        parts[parts.len().saturating_sub(3).max(1).min(parts.len())..].join(": ")
    )
}
