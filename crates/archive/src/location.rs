//! Where an archive is.

use std::{str::FromStr, sync::Arc};

use object_store::{ObjectStoreScheme, prefix::PrefixStore};
use serde_with::DeserializeFromStr;
use url::Url;

use crate::{Archive, Error};

/// A URL of `object_store`, with no credential in it.
#[derive(Clone, Debug, DeserializeFromStr)]
pub struct Location(Url);

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str =
            "must be a URL such as s3://bucket/prefix, gs://bucket, az://container or file:///folder";
        let url = Url::parse(text).map_err(|_| FORMS)?;
        if url.password().is_some() || url.query().is_some() {
            return Err("must have no password and no query; credentials come from the environment");
        }
        match ObjectStoreScheme::parse(&url) {
            Ok((ObjectStoreScheme::Http, _)) | Err(_) => Err(FORMS),
            Ok(_) => Ok(Self(url)),
        }
    }
}

impl Location {
    /// Credentials and an endpoint come from the variables that each cloud's own tools read. It makes no request.
    pub fn open(&self) -> Result<Archive, Error> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.to_str()?.to_lowercase(), value.into_string().ok()?)));
        let options = variables.filter(|(name, _)| {
            ["aws_", "google_", "azure_"]
                .iter()
                .any(|cloud| name.starts_with(cloud))
        });
        // Whoever names an endpoint with `http:` means it.
        let (store, prefix) = object_store::parse_url_opts(
            &self.0,
            [("allow_http".to_owned(), "true".to_owned())]
                .into_iter()
                .chain(options),
        )?;
        Ok(Archive {
            store: Arc::new(PrefixStore::new(store, prefix)),
            is_a_folder: self.0.scheme() == "file",
        })
    }
}
