//! Settings that a flag and the file both spell as text.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use serde_with::DeserializeFromStr;
use taskaction_api::duration;

/// A duration above zero.
#[derive(Clone, DeserializeFromStr)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = duration::parse(text).map_err(|error| error.to_string())?;
        let is_sane = (Duration::from_millis(1)..=Duration::from_hours(24 * 365 * 100)).contains(&length);
        if is_sane {
            Ok(Self(length))
        } else {
            Err("must be from 1ms to 100 years".to_owned())
        }
    }
}

/// How long something is kept, which may be not at all.
#[derive(Clone, DeserializeFromStr)]
pub struct Ttl(pub Duration);

impl FromStr for Ttl {
    type Err = duration::InvalidDuration;

    fn from_str(text: &str) -> Result<Self, duration::InvalidDuration> {
        duration::parse(text).map(Self)
    }
}

/// The name of a Kubernetes object.
#[derive(Clone, DeserializeFromStr)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
        if !text.is_empty() && text.chars().all(is_legal) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!("{text:?} is not a Kubernetes name"))
        }
    }
}

/// An address to listen on. It takes `:8080` too, as Go programs do.
#[derive(Clone, DeserializeFromStr)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let full = if text.starts_with(':') {
            format!("0.0.0.0{text}")
        } else {
            text.replace("localhost:", "127.0.0.1:")
        };
        full.parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not an address such as 127.0.0.1:8080 or :8080"))
    }
}
