//! Connects to each target. One whose credentials are missing is connected all the same: its
//! requests say why they fail, until the credentials are there.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use taskaction_cluster::{
    Cache, CacheOptions, Cached, Collection, Connection, ConnectionOptions, Credentials, KubeconfigError,
    RawObject,
};
use taskaction_plugins::{Common, Site};
use tokio::time::{sleep, timeout};

use crate::config::{Access, Targets};

/// So that no action passes over a target whose Secret is only a moment away.
const TIME_TO_READ_SECRET: Duration = Duration::from_secs(5);

struct Loaded(Result<Credentials, KubeconfigError>);

impl Cached for Loaded {}

pub async fn connect(
    targets: &Targets,
    own: &Connection,
    options: &ConnectionOptions,
    common: &Common,
) -> Vec<Arc<Site>> {
    let mut sites = Vec::new();
    for (target, access) in &targets.all {
        let connection = match access.clone() {
            Access::OwnCluster => own.clone(),
            Access::Kubeconfig(kubeconfig) => Connection::new(move || kubeconfig.load(), options.clone()),
            Access::Secret { secret, entry, context, allow_exec_and_files } => {
                let origin = format!("the key {entry} of the Secret {secret}");
                let fields = Some(format!("metadata.name={}", secret.name));
                let scope = CacheOptions {
                    namespaces: vec![secret.namespace.clone()],
                    fields,
                    ..common.scope.clone()
                };
                let decode = {
                    let origin = origin.clone();
                    move |object: &RawObject| {
                        let credentials = parse(object, &entry, &origin, context.as_deref());
                        Loaded(if allow_exec_and_files {
                            credentials
                        } else {
                            credentials.and_then(Credentials::self_contained)
                        })
                    }
                };
                let cache = Cache::start(
                    &Collection::of::<Secret>(own.client(common.fence.clone())),
                    &scope,
                    decode,
                    |_, _| {},
                );
                let listed = async {
                    while !cache.is_settled() {
                        sleep(Duration::from_millis(10)).await;
                    }
                };
                let _ = timeout(TIME_TO_READ_SECRET, listed).await;
                let load = move || {
                    if let Some(found) = cache.get(&secret) {
                        return found.value.0.clone();
                    }
                    let why = cache
                        .trouble()
                        .map_or("there is no such Secret".to_owned(), |trouble| trouble.message);
                    Err(KubeconfigError::Unreadable { origin: origin.clone(), why })
                };
                Connection::new(load, options.clone())
            }
        };

        sites.push(Arc::new(Site::start(target.clone(), connection, common.clone())));
    }
    sites
}

fn parse(
    secret: &RawObject,
    entry: &str,
    origin: &str,
    context: Option<&str>,
) -> Result<Credentials, KubeconfigError> {
    let unreadable =
        |why: &str| KubeconfigError::Unreadable { origin: origin.to_owned(), why: why.to_owned() };
    let data = secret.parse::<Secret>().ok().and_then(|secret| secret.data?.remove(entry));
    let bytes = data.ok_or_else(|| unreadable("the Secret has no such key"))?.0;
    let text = taskaction_documents::decode(&bytes).map_err(|_| unreadable("it is not text"))?;
    Credentials::parse(origin, &text, context)
}
