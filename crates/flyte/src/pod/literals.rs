//! An input as text on a command line.

use taskaction_api::Timestamp;

use crate::messages::core::{Literal, literal, primitive, scalar};

const MAX_MSGPACK_DEPTH: usize = 100;

pub fn text_of(literal: &Literal) -> Option<String> {
    let scalar = match literal.value.as_ref()? {
        literal::Value::Scalar(scalar) => scalar.value.as_ref()?,
        literal::Value::Collection(list) => {
            return Some(format!(
                "[{}]",
                list.literals
                    .iter()
                    .map(text_of)
                    .collect::<Option<Vec<_>>>()?
                    .join(",")
            ));
        }
        _ => return None,
    };
    match scalar {
        scalar::Value::Primitive(primitive) => primitive_text(primitive.value.as_ref()?),
        scalar::Value::Blob(blob) => Some(blob.uri.clone()),
        scalar::Value::Schema(schema) => Some(schema.uri.clone()),
        scalar::Value::Binary(binary) if binary.tag == "msgpack" => Some(go_text(
            &rmpv::decode::read_value_with_max_depth(&mut binary.value.as_slice(), MAX_MSGPACK_DEPTH).ok()?,
        )),
        _ => None,
    }
}

fn primitive_text(value: &primitive::Value) -> Option<String> {
    Some(match value {
        primitive::Value::Integer(number) => number.to_string(),
        primitive::Value::FloatValue(number) => go_float(*number),
        primitive::Value::StringValue(text) => text.clone(),
        primitive::Value::Boolean(flag) => flag.to_string(),
        primitive::Value::Datetime(time) => Timestamp::new(time.seconds, time.nanos).ok()?.to_string(),
        primitive::Value::Duration(length) => {
            let parts = [("seconds", length.seconds), ("nanos", length.nanos.into())]
                .into_iter()
                .filter(|(_, count)| *count != 0);
            parts
                .map(|(unit, count)| format!("{unit}:{count}"))
                .collect::<Vec<_>>()
                .join(" ")
        }
    })
}

/// As Go's `%v` prints it, which is what tasks written for Flyte parse.
fn go_text(value: &rmpv::Value) -> String {
    use rmpv::Value::{Array, F32, F64, Map, Nil, String};
    match value {
        Nil => "<nil>".to_owned(),
        F32(number) => number.to_string(),
        F64(number) => go_float(*number),
        String(text) => std::string::String::from_utf8_lossy(text.as_bytes()).into_owned(),
        Array(items) => format!("[{}]", items.iter().map(go_text).collect::<Vec<_>>().join(" ")),
        Map(entries) => {
            let sorted: std::collections::BTreeMap<_, _> = entries
                .iter()
                .map(|(key, value)| (go_text(key), go_text(value)))
                .collect();
            format!(
                "map[{}]",
                sorted
                    .iter()
                    .map(|(key, value)| format!("{key}:{value}"))
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
        other => other.to_string(),
    }
}

fn go_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) if !(-4..21).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}
