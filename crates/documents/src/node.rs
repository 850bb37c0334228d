//! A JSON value whose parts know their lines.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: u64,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Scalar(Value),
    /// It looks like a number that JSON cannot hold, as the git hash `123e456` does. These are its bytes.
    NotANumber(Range<usize>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Value::Null))
    }

    pub fn child(&self, step: &str) -> Option<&Self> {
        match &self.shape {
            Shape::Scalar(_) | Shape::NotANumber(_) => None,
            Shape::List(items) => items.get(step.parse::<usize>().ok()?),
            Shape::Map(fields) => fields.iter().find(|(key, _)| key == step).map(|(_, node)| node),
        }
    }

    /// Turns each value that is no number after all into its text in `source`, as kubectl does.
    pub fn restore_text(&mut self, source: &str) {
        match &mut self.shape {
            Shape::Scalar(_) => {}
            Shape::NotANumber(bytes) => self.shape = Shape::Scalar(source.get(bytes.clone()).into()),
            Shape::List(items) => items.iter_mut().for_each(|item| item.restore_text(source)),
            Shape::Map(fields) => fields
                .iter_mut()
                .for_each(|(_, field)| field.restore_text(source)),
        }
    }

    pub fn into_elements_of(self, key: &str) -> Vec<Self> {
        let Shape::Map(fields) = self.shape else {
            return Vec::new();
        };
        match fields.into_iter().find(|(name, _)| name == key) {
            Some((
                _,
                Self {
                    shape: Shape::List(items),
                    ..
                },
            )) => items,
            _ => Vec::new(),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape {
            value.as_str()
        } else {
            None
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::NotANumber(_) => Value::Null,
            Shape::List(items) => items.iter().map(Self::to_value).collect(),
            Shape::Map(fields) => fields
                .iter()
                .map(|(key, node)| (key.clone(), node.to_value()))
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut spanned = Spanned::<Shape>::deserialize(deserializer)?;
        if let Shape::NotANumber(bytes) = &mut spanned.value {
            let span = spanned.defined.span();
            let [start, length] = [span.byte_offset(), span.byte_len()]
                .map(|it| it.and_then(|it| it.try_into().ok()).unwrap_or(0));
            *bytes = start..start + length;
        }
        Ok(Self {
            line: spanned.referenced.line(),
            shape: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E: Error>(self, value: $scalar) -> Result<Shape, E> {
            Ok(Shape::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E: Error>(self, value: f64) -> Result<Shape, E> {
        Ok(if value.is_finite() {
            Shape::Scalar(value.into())
        } else {
            Shape::NotANumber(0..0)
        })
    }

    fn visit_unit<E: Error>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Node>()? {
            fields.push((
                key.value,
                Node {
                    line: key.referenced.line(),
                    ..value
                },
            ));
        }
        Ok(Shape::Map(fields))
    }
}
