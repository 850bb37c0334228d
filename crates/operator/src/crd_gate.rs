//! Whether the cluster is there and would store what we write.
//!
//! An older CRD would prune the counters from every status, and with them the bound on failures.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use taskaction_api::{CRD_NAME, fields_missing_from};
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, RawObject, Trouble};

const REMEDY: &str =
    "apply this version's with `kubectl apply -f crds/` or `taskaction-operator crd | kubectl apply -f -`";

/// Shorter than the time for which other caches are trusted without their watches, so that an
/// outage of our own API server pauses the work instead of counting against every action.
const OUTAGE: Duration = Duration::from_secs(10);

pub struct CrdGate(Cache<Installed>);

struct Installed {
    uid: String,
    problem: Option<String>,
}

impl Cached for Installed {}

impl CrdGate {
    pub fn start(client: Client, watch_timeout: Duration) -> Self {
        let fields = Some(format!("metadata.name={CRD_NAME}"));
        let options = CacheOptions { namespaces: Vec::new(), labels: None, fields, watch_timeout };
        let crds = Collection::of::<CustomResourceDefinition>(client);
        Self(Cache::start(
            &crds,
            &options,
            |crd| Installed { uid: crd.uid().to_owned(), problem: inspect(crd) },
            |_, _| {},
        ))
    }

    /// The CRD's UID: the same for every replica and release in this cluster, and no other's.
    pub fn installation(&self) -> String {
        self.0.get(&Key::new("", CRD_NAME)).map(|found| found.value.uid.clone()).unwrap_or_default()
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.0.trouble()
    }

    /// Why no work may be done now.
    pub fn problem(&self) -> Option<String> {
        match (self.0.trouble(), self.0.is_current("")) {
            (Some(trouble), current) if !current || trouble.lasted >= OUTAGE => Some(trouble.message),
            (_, false) => Some("connecting to the cluster".to_owned()),
            (_, true) => match self.0.get(&Key::new("", CRD_NAME)) {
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
        return Some(format!("the CRD {CRD_NAME} is an older one, without {}: {REMEDY}", missing.join(", ")));
    }
    let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let established =
        conditions.any(|condition| condition.type_ == "Established" && condition.status == "True");
    (!established).then(|| format!("the CRD {CRD_NAME} is not established yet"))
}
