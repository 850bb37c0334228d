//! The cache of TaskActions, and the one way to read what it leaves out.

use std::sync::Arc;

use async_trait::async_trait;
use kube::Client;
use parking_lot::RwLock;
use serde_json::Value;
use taskaction_api::{TaskAction, WORKLOADS_FINALIZER};
use taskaction_cluster::{Cache, CacheOptions, Collection, Key};
use taskaction_lifecycle::{Cause, Fault, Run};
use taskaction_plugin::{Purpose, Source, Work, fault};
use taskaction_translate::Spec;

use crate::{
    Handlers,
    cached::{CachedAction, CachedSpec},
    queue::Queue,
};

pub struct Actions {
    pub api: Collection,
    pub cache: Cache<CachedAction>,
    /// They are kept here, because what the cache keeps of an action depends on them.
    pub handlers: Arc<RwLock<Arc<Handlers>>>,
    pub queue: Arc<Queue>,
}

impl Actions {
    pub fn start(client: Client, scope: &CacheOptions, handlers: Handlers, queue: Arc<Queue>) -> Self {
        let api = Collection::of::<TaskAction>(client);
        let of_sinks = handlers.sinks.iter().map(|sink| sink.finalizer());
        let finalizers: Vec<_> = of_sinks.chain([WORKLOADS_FINALIZER, "orphan"]).collect();
        let handlers = Arc::new(RwLock::new(Arc::new(handlers)));
        let for_cache = handlers.clone();
        let compact =
            move |object: &_| CachedAction::compact(object, &for_cache.read().translators, &finalizers);
        let to_wake = queue.clone();
        let wake = move |key: &Key, action: &Arc<CachedAction>| {
            if action.is_large {
                to_wake.add_large(key);
            } else {
                to_wake.add(key);
            }
            action.array().inspect(|array| to_wake.add(array));
        };
        Self {
            cache: Cache::start(&api, scope, compact, wake),
            api,
            handlers,
            queue,
        }
    }

    /// Those of an array's children that have not ended, in the order of their items.
    pub fn active_children(&self, array: &Key, uid: &str) -> Vec<(Key, Arc<CachedAction>)> {
        let mut children = self.cache.owned_by(array);
        children.retain(|(_, child)| child.is_child_of(uid) && !child.has_ended());
        children.sort_by_key(|(_, child)| child.first_index());
        children
    }

    /// Reads the whole action from the API server.
    pub async fn load(&self, key: &Key) -> Result<Option<CachedAction>, Fault> {
        let cached = self.cache.get(key).map(|found| found.value);
        let live = self.api.get(key).await.map_err(|error| fault(&error))?;
        match (&live, &cached) {
            (Some(live), Some(cached)) if live.resource_version() == cached.resource_version => {}
            // The watch will not report a version that the cache has already.
            (Some(live), _) => {
                self.cache.learn(live);
                self.queue.add(key);
                cached
                    .as_ref()
                    .and_then(|it| it.array())
                    .inspect(|array| self.queue.add(array));
            }
            (None, Some(cached)) => {
                self.cache.forget(key, &cached.uid);
                cached.array().inspect(|array| self.queue.add(array));
            }
            (None, None) => {}
        }
        Ok(live.map(|live| CachedAction::whole(&live, &self.handlers.read().translators)))
    }
}

/// A Pod template that the cache leaves out. It is loaded only if the plugin gets as far as a create.
pub struct OmittedTemplate {
    pub actions: Arc<Actions>,
    pub key: Key,
    pub uid: String,
    pub fingerprint: Option<u64>,
}

#[async_trait]
impl Source for OmittedTemplate {
    async fn build(&self, run: &Run, purpose: Purpose<'_>) -> Result<Value, Fault> {
        if let Some(CachedAction {
            uid,
            spec: CachedSpec::Whole(spec),
            ..
        }) = self.actions.load(&self.key).await?
            && *uid == *self.uid
            && let Work::Pod(template) = Spec::decode(&spec).plain_work()?
        {
            return template.build(run, purpose).await;
        }
        Err(Fault::system(Cause::NotFound, "the action no longer exists"))
    }

    fn fingerprint(&self) -> Option<u64> {
        self.fingerprint
    }
}
