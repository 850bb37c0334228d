//! Watches our CRD, to know whether the API server is reachable and would store what we write.
//!
//! An older CRD would prune new fields from every status, such as the counters that bound failures.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use taskaction_api::{CRD_NAME, fields_missing_from};
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, RawObject, WatchError};
use tokio::{sync::watch, time::sleep};

const REMEDY: &str =
    "apply this version's with `kubectl apply -f crds/` or `taskaction-operator crd | kubectl apply -f -`";

/// When our own API server has been away this long, all work pauses. Other caches stay trusted a little
/// longer, so the outage is not counted as a system failure of every action.
const OUTAGE: Duration = Duration::from_secs(10);

pub struct CrdCheck {
    cache: Cache<Installed>,
    changes: watch::Receiver<()>,
}

struct Installed {
    uid: String,
    problem: Option<String>,
}

impl Cached for Installed {}

impl CrdCheck {
    pub fn start(client: Client, watch_timeout: Duration) -> Self {
        let fields = Some(format!("metadata.name={CRD_NAME}"));
        let options = CacheOptions {
            namespaces: Vec::new(),
            labels: None,
            fields,
            watch_timeout,
        };
        let crds = Collection::of::<CustomResourceDefinition>(client);
        let (changed, changes) = watch::channel(());
        let decode = |crd: &RawObject| Installed {
            uid: crd.uid().to_owned(),
            problem: inspect(crd),
        };
        Self {
            cache: Cache::start(&crds, &options, decode, move |_, _| changed.send_replace(())),
            changes,
        }
    }

    /// Calls `is_done` with each new value of [`Self::problem`], until it returns true.
    pub async fn wait_for(&self, mut is_done: impl FnMut(Option<String>) -> bool) {
        let mut crd = self.changes.clone();
        let mut health = self.cache.health_changes();
        while !is_done(self.problem()) {
            let outage_in = self
                .watch_error()
                .and_then(|error| OUTAGE.checked_sub(error.lasted));
            tokio::select! {
                _ = crd.changed() => {}
                _ = health.changed() => {}
                () = sleep(outage_in.unwrap_or_default()), if outage_in.is_some() => {}
            }
        }
    }

    /// The CRD's UID. It identifies this cluster: every replica and release here sees the same one.
    pub fn installation(&self) -> String {
        self.cache
            .get(&Key::new("", CRD_NAME))
            .map(|found| found.value.uid.clone())
            .unwrap_or_default()
    }

    pub fn watch_error(&self) -> Option<WatchError> {
        self.cache.watch_error()
    }

    /// Why no work may be done now.
    pub fn problem(&self) -> Option<String> {
        match (self.cache.watch_error(), self.cache.is_current("")) {
            (Some(error), current) if !current || error.lasted >= OUTAGE => Some(error.message),
            (_, false) => Some("connecting to the cluster".to_owned()),
            (_, true) => match self.cache.get(&Key::new("", CRD_NAME)) {
                Some(found) => found.value.problem.clone(),
                None => Some(format!("the CRD {CRD_NAME} is not installed: {REMEDY}")),
            },
        }
    }
}

fn inspect(crd: &RawObject) -> Option<String> {
    let crd: CustomResourceDefinition = crd.parse().unwrap_or_default();
    let missing = fields_missing_from(&crd);
    if !missing.is_empty() {
        return Some(format!(
            "the CRD {CRD_NAME} is an older one, without {}: {REMEDY}",
            missing.join(", ")
        ));
    }
    let mut conditions = crd
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let established =
        conditions.any(|condition| condition.type_ == "Established" && condition.status == "True");
    (!established).then(|| format!("the CRD {CRD_NAME} is not established yet"))
}
