//! Flyte's object store, reached with the operator's credentials and only under its prefixes.

mod clients;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use parking_lot::Mutex;
use taskaction_lifecycle::{Cause, Fault};

use crate::{Settings, uri::Uri};

/// The largest inputs or outputs that the SDK writes.
const SDK_LIMIT_MIB: u64 = 10;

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
        Self {
            prefixes: settings.storage_prefixes.clone(),
            settings,
            buckets: Arc::default(),
        }
    }

    /// The same stores, with access to these prefixes in place of those in the settings.
    pub fn limited_to(&self, prefixes: Vec<Uri>) -> Self {
        Self {
            settings: self.settings.clone(),
            prefixes,
            buckets: self.buckets.clone(),
        }
    }

    pub fn allows(&self, uri: &Uri) -> Result<(), String> {
        if self.prefixes.iter().any(|prefix| uri.is_under(prefix)) {
            return Ok(());
        }
        Err(format!(
            "{uri} is not under the operator's flyte.storagePrefixes, which default to the bucket and runs.storagePrefix in --flyte-config"
        ))
    }

    pub async fn read(&self, uri: &Uri) -> Result<Content, Fault> {
        let limit_mib = self
            .settings
            .files
            .storage
            .limits
            .max_download_mbs
            .max(SDK_LIMIT_MIB);
        match self
            .request(
                "read",
                uri,
                |store, path| async move { found(store.get(&path).await) },
            )
            .await?
        {
            None => Ok(Content::Absent),
            Some(object) if object.meta.size > limit_mib.saturating_mul(1 << 20) => {
                Ok(Content::TooLarge { limit_mib })
            }
            Some(object) => object
                .bytes()
                .await
                .map(Content::Bytes)
                .map_err(|error| failed("read", uri, &error)),
        }
    }

    pub async fn exists(&self, uri: &Uri) -> Result<bool, Fault> {
        Ok(self
            .request("read", uri, |store, path| async move {
                found(store.head(&path).await)
            })
            .await?
            .is_some())
    }

    pub async fn write(&self, uri: &Uri, content: Bytes) -> Result<(), Fault> {
        let content = &content;
        self.request("write", uri, |store, path| async move {
            store.put(&path, content.clone().into()).await.map(drop)
        })
        .await
    }

    pub async fn delete(&self, uri: &Uri) -> Result<(), Fault> {
        self.request("delete", uri, |store, path| async move {
            found(store.delete(&path).await).map(drop)
        })
        .await
    }

    /// Makes a request, and repeats it if the bucket turns out to be in another region.
    async fn request<T, F>(
        &self,
        verb: &str,
        uri: &Uri,
        send: impl Fn(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.allows(uri).map_err(Fault::invalid_spec)?;
        let path = Path::parse(uri.path()).map_err(|error| Fault::invalid_spec(error.to_string()))?;
        let error = match send(self.bucket(uri, None)?, path.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        match clients::true_region(uri, &self.settings.files.storage.config(), &error.to_string()).await {
            Some(region) => send(self.bucket(uri, Some(region))?, path).await,
            None => Err(error),
        }
        .map_err(|error| failed(verb, uri, &error))
    }

    /// The client for a bucket. With a `region`, it is set up anew for that one.
    fn bucket(&self, uri: &Uri, region: Option<String>) -> Result<Arc<dyn ObjectStore>, Fault> {
        let mut buckets = self.buckets.lock();
        let name = uri.bucket_root().to_string();
        if let Some(store) = buckets.get(&name).filter(|_| region.is_none()) {
            return Ok(store.clone());
        }
        let mut config = self.settings.files.storage.config();
        config.extend(region.map(|region| ("region".to_owned(), region)));
        let store = clients::open(uri, &config).map_err(|error| failed("open", &name, error.as_ref()))?;
        buckets.insert(name, store.clone());
        Ok(store)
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
        Cause::Storage,
        format!(
            "cannot {verb} {what}: {}",
            why.split('<').next().unwrap_or_default().trim_end()
        ),
    )
}
