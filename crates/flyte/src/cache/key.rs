//! Cache keys, identical to Flyte's so that either executor finds the other's entries.

use data_encoding::{BASE64, BASE64URL_NOPAD};
use prost::Name;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::messages::{
    core::{Identifier, Literal, LiteralMap, TaskTemplate, VariableMap, literal},
    to_json,
};

pub fn compute(template: &TaskTemplate, mut inputs: LiteralMap, suffix: &str) -> Result<String, String> {
    let id = Identifier {
        version: String::new(),
        ..template.id.clone().unwrap_or_default()
    };
    let interface = template.interface.clone().unwrap_or_default();
    let short = |variables: Option<VariableMap>| {
        Ok::<_, String>(BASE64URL_NOPAD.encode(&hash(&variables.unwrap_or_default())?[..6]))
    };
    for ignored in template
        .metadata
        .iter()
        .flat_map(|metadata| &metadata.cache_ignore_input_vars)
    {
        inputs.literals.remove(ignored);
    }
    inputs.literals.values_mut().for_each(reduce);
    let id = BASE64.encode(&hash(&id)?);
    let inputs = BASE64URL_NOPAD.encode(&hash(&inputs)?);
    Ok(format!(
        "{id}-{}-{}-{inputs}-{suffix}",
        short(interface.inputs)?,
        short(interface.outputs)?
    ))
}

/// A literal that has a `hash` field is hashed by that field alone, and not by its value.
fn reduce(literal: &mut Literal) {
    match &mut literal.value {
        _ if !literal.hash.is_empty() => literal.value = None,
        Some(literal::Value::Collection(list)) => list.literals.iter_mut().for_each(reduce),
        Some(literal::Value::Map(map)) => map.literals.values_mut().for_each(reduce),
        _ => return,
    }
    literal.metadata.clear();
}

fn hash(message: &impl Name) -> Result<[u8; 32], String> {
    Ok(object_hash(&to_json(message)?))
}

/// ObjectHash: SHA-256 of a letter for the type, and the content.
fn object_hash(value: &Value) -> [u8; 32] {
    let (tag, body): (u8, Vec<u8>) = match value {
        Value::Null => (b'n', Vec::new()),
        Value::Bool(flag) => (b'b', vec![b'0' + u8::from(*flag)]),
        Value::Number(number) => (b'f', normalised(number.as_f64().unwrap_or_default()).into()),
        Value::String(text) => (b'u', text.as_bytes().into()),
        Value::Array(items) => (b'l', items.iter().flat_map(object_hash).collect()),
        Value::Object(members) => {
            let mut pairs: Vec<_> = members
                .iter()
                .map(|(key, value)| [object_hash(&key.as_str().into()), object_hash(value)])
                .collect();
            pairs.sort_unstable();
            (b'd', pairs.into_iter().flatten().flatten().collect())
        }
    };
    Sha256::new()
        .chain_update([tag])
        .chain_update(body)
        .finalize()
        .into()
}

/// Sign, exponent, and the bits of a mantissa in (0.5, 1] from its units digit on.
fn normalised(number: f64) -> String {
    if number == 0.0 {
        return "+0:".to_owned();
    }
    let mut mantissa = number.abs();
    let mut exponent = 0;
    while mantissa > 1.0 {
        mantissa /= 2.0;
        exponent += 1;
    }
    while mantissa <= 0.5 {
        mantissa *= 2.0;
        exponent -= 1;
    }
    let mut text = format!("{}{exponent}:", if number < 0.0 { '-' } else { '+' });
    while mantissa > 0.0 {
        text.push(if mantissa >= 1.0 { '1' } else { '0' });
        mantissa = mantissa.fract() * 2.0;
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tests::message;

    fn key(template: Value, inputs: &Value) -> String {
        compute(&message(template), message(json!({"literals": inputs})), "v1").unwrap()
    }

    fn integer(value: i64) -> Value {
        json!({"scalar": {"primitive": {"integer": value}}})
    }

    #[test]
    fn matches_flytes_vectors() {
        assert!(
            key(json!({}), &json!({}))
                .ends_with("=-GKw-c0Pw-GKw-c0Pw-GKw-c0PwFokMUQ6T-TUmEWnZ4_VlQ2Qpgw-vCTT0-OQ-v1")
        );
        let two = key(json!({}), &json!({"1": integer(1), "2": integer(2)}));
        assert!(
            two.ends_with("-GQid5LjHbakcW68DS3P2jp80QLbiF0olFHF2hTh5bg8-v1"),
            "{two}"
        );
        assert_eq!(
            [1.0, 1.5, -0.25, 0.0].map(normalised),
            ["+0:1", "+1:011", "--2:1", "+0:"]
        );
    }

    #[test]
    fn leaves_out_what_flyte_does() {
        let template = |version| json!({"id": {"name": "t", "version": version}, "metadata": {"cacheIgnoreInputVars": ["seed"]}});
        let inputs = |n: i64, hash| {
            let hashed = json!({"hash": hash, "scalar": integer(n)["scalar"]});
            json!({"seed": integer(n), "list": {"metadata": {"n": n.to_string()}, "collection": {"literals": [hashed]}}})
        };
        assert_eq!(
            key(template("1"), &inputs(1, "h")),
            key(template("2"), &inputs(2, "h"))
        );
        assert_ne!(
            key(template("1"), &inputs(1, "h")),
            key(template("1"), &inputs(1, "other"))
        );
    }
}
