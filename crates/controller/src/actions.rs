//! The cache of TaskActions, which decodes each only while it is being reconciled.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use parking_lot::Mutex;
use taskaction_api::{TaskAction, TaskActionSpec};
use taskaction_cluster::{Cache, CacheOptions, Collection, Key};
use taskaction_lifecycle::Fault;
use taskaction_plugins::fault;

use crate::{
    Frontend, WORKLOADS_FINALIZER,
    action::{Action, Omitted, Stored},
    queue::Queue,
};

pub struct Actions {
    pub api: Collection,
    pub cache: Cache<Stored>,
    frontends: Vec<Arc<dyn Frontend>>,
    /// For each reconcile that is running.
    open: Mutex<HashMap<Key, Open>>,
}

#[derive(Default)]
struct Open {
    /// The action with the parts that the cache leaves out.
    whole: Option<Stored>,
    decoded: Option<(Arc<Stored>, Arc<Action>)>,
}

impl Actions {
    pub fn start(
        client: Client,
        scope: &CacheOptions,
        frontends: Vec<Arc<dyn Frontend>>,
        queue: Arc<Queue>,
    ) -> Self {
        let (api, claimants) = (Collection::of::<TaskAction>(client), frontends.clone());
        let finalizers: Vec<_> =
            frontends.iter().map(|frontend| frontend.finalizer()).chain([WORKLOADS_FINALIZER]).collect();
        let compact =
            move |object: &_| Stored::compact(object, &finalizers, |spec| is_claimed(&claimants, spec));
        let wake = move |key: &Key, stored: &Stored| {
            if stored.is_large { queue.add_large(key) } else { queue.add(key) }
        };
        let cache = Cache::start(&api, scope, compact, wake);
        Self { api, cache, frontends, open: Mutex::default() }
    }

    /// Begins a reconcile. If it needs large parts of the spec, they are read now.
    pub async fn open(&self, key: &Key) -> Result<(), Fault> {
        let needs_all = |stored: &Stored| {
            stored.omitted == Omitted::LargeParts && (stored.is_active() || stored.deleted_at.is_some())
        };
        if self.cache.get(key).is_some_and(|found| needs_all(&found.value))
            && let Some(live) = self.api.get(key).await.map_err(|error| fault(&error))?
        {
            self.cache.update(&live);
            let (whole, ..) = Stored::whole(&live, |spec| is_claimed(&self.frontends, spec));
            self.open.lock().entry(key.clone()).or_default().whole = Some(whole);
        }
        Ok(())
    }

    pub fn close(&self, key: &Key) {
        self.open.lock().remove(key);
    }

    /// Only for the action that is being reconciled.
    pub fn get(&self, key: &Key) -> Option<Arc<Action>> {
        let (stored, mut open) = (self.cache.get(key)?.value, self.open.lock());
        let Open { whole, decoded } = open.entry(key.clone()).or_default();
        decoded.take_if(|(source, _)| !Arc::ptr_eq(source, &stored));
        let (_, action) = decoded.get_or_insert_with(|| {
            let whole = whole.as_ref().filter(|whole| whole.uid == stored.uid);
            let action = Action::decode(key, &stored, whole, &self.frontends, Some(&self.api));
            (stored, Arc::new(action))
        });
        Some(action.clone())
    }

    /// The whole list, for a write that replaces it. That write names the cached version, so it fails if this is newer.
    pub async fn all_finalizers(&self, action: &Action) -> Result<Vec<String>, Fault> {
        if !action.lacks_finalizers {
            return Ok(action.finalizers.clone());
        }
        let live = self.api.get(&action.key).await.map_err(|error| fault(&error))?;
        Ok(live.map(|live| Stored::whole(&live, |_| false).0.finalizers.into()).unwrap_or_default())
    }

    pub async fn read_live(&self, key: &Key) -> Result<Option<Arc<Action>>, Fault> {
        let live = self.cache.read_live(key).await.map_err(|error| fault(&error))?;
        Ok(live.and_then(|_| self.get(key)))
    }
}

fn is_claimed(frontends: &[Arc<dyn Frontend>], spec: &TaskActionSpec) -> bool {
    frontends.iter().any(|frontend| frontend.claims(spec))
}
