//! Flyte's object store, reached with the operator's credentials and only under its prefixes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, path::Path,
    prefix::PrefixStore,
};
use parking_lot::Mutex;
use taskaction_lifecycle::{Cause, Fault};

use crate::{Settings, uri::Uri};

/// The largest inputs or outputs that the SDK writes.
const SDK_LIMIT_MIB: u64 = 10;
/// It is short, because a reconcile waits on it. A failure is retried as a system failure.
const TIMEOUT: Duration = Duration::from_secs(15);

pub enum Content {
    Absent,
    TooLarge { limit_mib: u64 },
    Bytes(Bytes),
}

/// A store is set up at its first use, so none is contacted without a Flyte action.
pub struct Storage {
    settings: Arc<Settings>,
    prefixes: Vec<Uri>,
    buckets: Arc<Mutex<HashMap<String, Arc<dyn ObjectStore>>>>,
}

impl Storage {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { prefixes: settings.storage_prefixes.clone(), settings, buckets: Arc::default() }
    }

    /// The same stores, with access to these prefixes in place of those in the settings.
    pub fn limited_to(&self, prefixes: Vec<Uri>) -> Self {
        Self { settings: self.settings.clone(), prefixes, buckets: self.buckets.clone() }
    }

    pub fn allows(&self, uri: &Uri) -> Result<(), String> {
        if self.prefixes.iter().any(|prefix| uri.is_under(prefix)) {
            return Ok(());
        }
        Err(format!(
            "{uri} is not under the operator's flyte.storagePrefixes, which default to the bucket in --flyte-config"
        ))
    }

    pub async fn read(&self, uri: &Uri) -> Result<Content, Fault> {
        let limit_mib = self.settings.files.storage.limits.max_download_mbs.max(SDK_LIMIT_MIB);
        let (store, path) = self.locate(uri)?;
        match found(store.get(&path).await).map_err(|error| failed("read", uri, &error))? {
            None => Ok(Content::Absent),
            Some(object) if object.meta.size > limit_mib.saturating_mul(1 << 20) => {
                Ok(Content::TooLarge { limit_mib })
            }
            Some(object) => {
                object.bytes().await.map(Content::Bytes).map_err(|error| failed("read", uri, &error))
            }
        }
    }

    pub async fn exists(&self, uri: &Uri) -> Result<bool, Fault> {
        let (store, path) = self.locate(uri)?;
        Ok(found(store.head(&path).await).map_err(|error| failed("read", uri, &error))?.is_some())
    }

    pub async fn write(&self, uri: &Uri, content: Bytes) -> Result<(), Fault> {
        let (store, path) = self.locate(uri)?;
        store.put(&path, content.into()).await.map(drop).map_err(|error| failed("write", uri, &error))
    }

    pub async fn delete(&self, uri: &Uri) -> Result<(), Fault> {
        let (store, path) = self.locate(uri)?;
        found(store.delete(&path).await).map(drop).map_err(|error| failed("delete", uri, &error))
    }

    fn locate(&self, uri: &Uri) -> Result<(Arc<dyn ObjectStore>, Path), Fault> {
        self.allows(uri).map_err(Fault::invalid_spec)?;
        let path = Path::parse(uri.path()).map_err(|error| Fault::invalid_spec(error.to_string()))?;
        let mut buckets = self.buckets.lock();
        let name = format!("{}://{}", uri.scheme, uri.bucket);
        if let Some(store) = buckets.get(&name) {
            return Ok((store.clone(), path));
        }
        let store = self.open(uri).map_err(|error| failed("open", &name, error.as_ref()))?;
        buckets.insert(name, store.clone());
        Ok((store, path))
    }

    /// What Flyte's config leaves out comes from the environment, as for each cloud's own tools.
    fn open(&self, uri: &Uri) -> Result<Arc<dyn ObjectStore>, Box<dyn std::error::Error>> {
        let config = self.settings.files.storage.config();
        let client = ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(true);
        let retry = RetryConfig { max_retries: 1, retry_timeout: TIMEOUT, ..RetryConfig::default() };
        macro_rules! build {
            ($builder:expr, $($value:expr => $setter:ident),*) => {{
                let mut builder = $builder.with_client_options(client).with_retry(retry);
                $(if let Some(value) = $value {
                    builder = builder.$setter(value);
                })*
                Arc::new(builder.build()?)
            }};
        }
        Ok(match uri.scheme.as_str() {
            "s3" => {
                let protocol =
                    if config.get("disable_ssl").is_some_and(|off| off == "true") { "http" } else { "https" };
                let endpoint = config
                    .get("endpoint")
                    .map(|at| if at.contains("://") { at.clone() } else { format!("{protocol}://{at}") });
                let key = |name| {
                    config.get(name).filter(|_| config.get("auth_type").is_none_or(|kind| kind != "iam"))
                };
                let from_file = key("secret_key_path").map(std::fs::read_to_string).transpose()?;
                build!(AmazonS3Builder::from_env().with_bucket_name(&uri.bucket),
                    config.get("region") => with_region,
                    endpoint => with_endpoint,
                    key("access_key_id") => with_access_key_id,
                    from_file.as_ref().or(key("secret_key")).map(|secret| secret.trim()) => with_secret_access_key)
            }
            "gs" => build!(GoogleCloudStorageBuilder::from_env().with_bucket_name(&uri.bucket),
                config.get("json") => with_service_account_key),
            "abfs" | "abfss" => {
                let container = uri.bucket.split('@').next().unwrap_or_default();
                let endpoint = config.get("account").zip(config.get("configdomainsuffix"));
                build!(MicrosoftAzureBuilder::from_env().with_container_name(container),
                    config.get("account") => with_account,
                    config.get("key") => with_access_key,
                    endpoint.map(|(account, suffix)| format!("https://{account}.blob.{suffix}")) => with_endpoint)
            }
            "file" => {
                let root = LocalFileSystem::new_with_prefix(config.get("path").map_or("/", String::as_str))?;
                Arc::new(PrefixStore::new(root, uri.bucket.as_str()))
            }
            other => return Err(format!("the scheme {other} is not one of s3, gs, abfs and file").into()),
        })
    }
}

fn found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// A server's error page can quote the request's signature and session token, so it is left out.
fn failed(verb: &str, what: &impl std::fmt::Display, error: &dyn std::error::Error) -> Fault {
    let why = taskaction_api::text::error_chain(error);
    Fault::system(
        Cause::STORAGE,
        format!("cannot {verb} {what}: {}", why.split('<').next().unwrap_or_default().trim_end()),
    )
}
