//! Settings that a flag and the file both spell as text.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use serde::Deserialize;
use taskaction_api::duration;

macro_rules! parsed {
    ($name:ident($inner:ty), $parse:expr) => {
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $parse(text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

parsed!(Span(Duration), positive_duration);
parsed!(Name(String), object_name);
parsed!(Address(SocketAddr), listen_address);

fn positive_duration(text: &str) -> Result<Duration, String> {
    let length = duration::parse(text).map_err(|error| error.to_string())?;
    let is_sane = (Duration::from_millis(1)..=Duration::from_hours(24 * 365 * 100)).contains(&length);
    if is_sane { Ok(length) } else { Err("must be from 1ms to 100 years".to_owned()) }
}

fn object_name(text: &str) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    if !text.is_empty() && text.chars().all(is_legal) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a Kubernetes name"))
    }
}

/// Takes `:8080` too, as Go programs do.
fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    full.parse().map_err(|_| format!("{text:?} is not an address such as 127.0.0.1:8080 or :8080"))
}
