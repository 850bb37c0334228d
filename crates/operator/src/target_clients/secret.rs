//! A kubeconfig in a Secret, kept up to date by a watch.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Credentials, KubeconfigError, RawObject};
use taskaction_settings::SecretSource;

pub struct WatchedSecret {
    source: SecretSource,
    cache: Cache<Loaded>,
}

struct Loaded(Result<Credentials, KubeconfigError>);

impl Cached for Loaded {}

impl WatchedSecret {
    pub fn start(client: Client, scope: &CacheOptions, source: SecretSource) -> Self {
        let namespaces = vec![source.secret.namespace.to_string()];
        let fields = Some(format!("metadata.name={}", source.secret.name));
        let scope = CacheOptions {
            namespaces,
            fields,
            ..scope.clone()
        };
        let wanted = source.clone();
        let decode = move |secret: &RawObject| Loaded(parse(secret, &wanted));
        Self {
            cache: Cache::start(&Collection::of::<Secret>(client), &scope, decode, |_, _| {}),
            source,
        }
    }

    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    pub fn credentials(&self) -> Result<Credentials, KubeconfigError> {
        match (self.cache.get(&self.source.secret), self.cache.watch_error()) {
            (Some(found), _) => found.value.0.clone(),
            (None, Some(error)) => Err(unreadable(&self.source, &error.message)),
            (None, None) => Err(unreadable(&self.source, "there is no such Secret")),
        }
    }
}

fn parse(secret: &RawObject, source: &SecretSource) -> Result<Credentials, KubeconfigError> {
    let data = secret
        .parse::<Secret>()
        .ok()
        .and_then(|secret| secret.data?.remove(&source.entry));
    let bytes = data
        .ok_or_else(|| unreadable(source, "the Secret has no such key"))?
        .0;
    let text = taskaction_documents::read_text(bytes.as_slice())
        .map_err(|_| unreadable(source, "it is not text"))?;
    let credentials = Credentials::parse(&origin(source), &text, source.context.as_deref())?;
    if source.allow_exec_and_files {
        Ok(credentials)
    } else {
        credentials.self_contained()
    }
}

fn unreadable(source: &SecretSource, why: &str) -> KubeconfigError {
    KubeconfigError::Unreadable {
        origin: origin(source),
        why: why.to_owned(),
    }
}

fn origin(source: &SecretSource) -> String {
    format!("the key {} of the Secret {}", source.entry, source.secret)
}
