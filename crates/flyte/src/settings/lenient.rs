//! Reads a config tree as Flyte does: keys in any case, a map also as a list of one-entry maps, and
//! scalars of any type for one another. Unlike Flyte, it tells which keys nothing read.

use std::{cell::RefCell, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeOwned, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Error, Value};
use taskaction_api::duration;

/// A Go duration. A negative one reads as zero.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl Span {
    pub fn positive(self) -> Option<Duration> {
        Some(self.0).filter(|length| !length.is_zero())
    }
}

impl TryFrom<String> for Span {
    type Error = duration::InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == "0" || text.starts_with('-') {
            Ok(Self::default())
        } else {
            duration::parse(&text).map(Self)
        }
    }
}

pub fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                let same = lower
                    .keys()
                    .find(|known| known.eq_ignore_ascii_case(&key))
                    .cloned();
                merge(lower.entry(same.unwrap_or(key)).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (lower, upper) => *lower = upper,
    }
}

/// The value, and the keys that it has no field for.
pub fn read<T: DeserializeOwned>(tree: &Value) -> Result<(T, Vec<String>), String> {
    read_tree(tree, false)
}

/// Reads protobuf's JSON, which may spell a field in camel case or with underscores.
pub fn read_message<T: DeserializeOwned>(tree: &Value) -> Result<T, String> {
    read_tree(tree, true).map(|(message, _)| message)
}

fn read_tree<T: DeserializeOwned>(tree: &Value, is_message: bool) -> Result<(T, Vec<String>), String> {
    let unused = RefCell::default();
    let value = serde_path_to_error::deserialize(Lenient {
        value: tree,
        path: String::new(),
        unused: &unused,
        is_message,
    });
    Ok((value.map_err(|error| error.to_string())?, unused.into_inner()))
}

struct Lenient<'a> {
    value: &'a Value,
    path: String,
    unused: &'a RefCell<Vec<String>>,
    is_message: bool,
}

impl<'a> Lenient<'a> {
    fn child(&self, step: &str, value: &'a Value) -> Self {
        Self {
            value,
            path: format!("{}.{step}", self.path),
            ..*self
        }
    }

    fn entries(&self) -> Option<Vec<(&'a String, &'a Value)>> {
        match self.value {
            Value::Null => Some(Vec::new()),
            Value::Object(map) => Some(map.iter().collect()),
            Value::Array(maps) => {
                let maps: Option<Vec<_>> = maps.iter().map(Value::as_object).collect();
                Some(maps?.into_iter().flatten().collect())
            }
            _ => None,
        }
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! also_from_text {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok()) {
                Some(scalar) => scalar.$method(visitor),
                None => self.value.$method(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => {
                let items = items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| self.child(&index.to_string(), item));
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_str(""),
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.value.to_string()),
            other => other.deserialize_string(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(entries) = self.entries() else {
            return self.value.deserialize_map(visitor);
        };
        visitor.visit_map(MapDeserializer::new(
            entries
                .into_iter()
                .map(|(key, value)| (key.as_str(), self.child(key, value))),
        ))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(entries) = self.entries() else {
            return self.value.deserialize_map(visitor);
        };
        let known = entries
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .filter_map(|(key, value)| {
                let child = self.child(key, value);
                let name = if self.is_message {
                    &key.replace('_', "")
                } else {
                    key
                };
                let field = fields.iter().find(|field| field.eq_ignore_ascii_case(name));
                if field.is_none() {
                    self.unused
                        .borrow_mut()
                        .push(child.path.trim_start_matches('.').to_owned());
                }
                Some((*field?, child))
            });
        visitor.visit_map(MapDeserializer::new(known))
    }

    also_from_text!(deserialize_bool deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64);

    forward_to_deserialize_any! {
        i8 i16 i128 u128 f32 f64 char str bytes byte_buf unit unit_struct seq tuple tuple_struct enum identifier ignored_any
    }
}
