//! Finds a run's object, and creates it exactly once.

use std::{sync::Arc, time::Duration};

use kube::api::ApiResource;
use serde_json::Value;
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, WatchError, WatchErrorKind};
use taskaction_lifecycle::{
    Action, Cause, CreateOutcome, DeletionPolicy, Fault, Run, Stage, Verdict, admission::Destination,
};
use taskaction_plugin::{LaunchContext, Purpose, TargetClient, Task, Work, classify_refusal, fault};

use super::{
    departures::Departures,
    entry::{Entry, View},
};
use crate::{
    StartGrace, build,
    ownership::{self, Claim, Role},
};

/// While the watch has not shown an object, the response to our own read or create is trusted this long.
pub const UNWATCHED_TRUST: Duration = Duration::from_secs(10);

/// A run's object.
pub struct Found {
    pub key: Key,
    pub entry: Arc<Entry>,
    /// When to read it again, if no watch covers it.
    pub recheck_after: Option<Duration>,
}

/// One kind of object on one target.
pub struct Driver {
    pub client: Arc<TargetClient>,
    pub resource: ApiResource,
    pub cache: Cache<Entry>,
    pub objects: Collection,
    pub departures: Arc<Departures>,
}

impl Driver {
    pub fn start(client: Arc<TargetClient>, resource: ApiResource, grace: StartGrace) -> Self {
        let objects = Collection::new(client.client.clone(), resource.clone());
        let labels = Some(ownership::selector(&client.target, &client.shared.installation));
        let options = CacheOptions {
            labels,
            ..client.scope.clone()
        };
        let wake = client.shared.wake.clone();
        let there = client.clone();
        let kind = resource.clone();
        let _span = tracing::info_span!(parent: None, "watch", target = client.target.name).entered();
        let departures = Arc::<Departures>::default();
        let noted = departures.clone();
        let cache = Cache::start(
            &objects,
            &options,
            move |object| Entry::decode(object, &kind, &there, grace),
            move |key, entry| {
                noted.note(key, entry);
                entry.owner().into_iter().for_each(|action| wake(action));
            },
        );
        Self {
            client,
            resource,
            cache,
            objects,
            departures,
        }
    }

    /// The run's object. If a launched one is not in the cache, only a live read can say that it is gone.
    pub async fn find(&self, action: &Action, run: &Run) -> Result<Option<Found>, Fault> {
        let key = match self.key(action, run) {
            Ok(key) => key,
            // The launch will report the denial.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            Err(denial) => return Err(denial),
        };
        let is_ours = |entry: &Entry| entry.ownership.is_workload_of(action, run.uid.as_deref());
        let (entry, recheck_after) = match self.cache.get(&key).filter(|found| is_ours(&found.value)) {
            Some(found) if found.watched => (Some(found.value), None),
            Some(found) if found.age < UNWATCHED_TRUST => {
                (Some(found.value), UNWATCHED_TRUST.checked_sub(found.age))
            }
            // If it exists after all, the create will find that out. An aborted child makes none.
            None if run.stage == Stage::Unlaunched && !action.is_an_aborted_child() => (None, None),
            _ => (self.read(&key).await?, Some(UNWATCHED_TRUST)),
        };
        let Some(entry) = entry.filter(|entry| is_ours(entry)) else {
            return Ok(None);
        };
        // It lacks the finalizer if Flyte's executor created it, or if an uninstall has released it.
        let ownership = &entry.ownership;
        let needs_finalizer = !matches!(run.stage, Stage::Stopping { .. })
            && !ownership.is_deleting
            && ownership
                .finalizers
                .iter()
                .all(|(_, name)| *name != ownership::FINALIZER);
        let claim = self.claim(action, run);
        let patch = |existing: &Value| {
            let repair = if ownership.is_intact {
                Value::Null
            } else {
                claim.repair()
            };
            if needs_finalizer {
                claim.with_finalizer(repair, existing)
            } else {
                repair
            }
        };
        // If the repair is refused, we go on reading the object, since the watch may not show it.
        if (!ownership.is_intact || needs_finalizer)
            && let Err(fault) = self.edit_metadata(&key, &entry, patch).await
        {
            tracing::warn!(
                error = fault.message,
                "cannot restore the metadata of the workload"
            );
        }
        Ok(Some(Found {
            key,
            entry,
            recheck_after,
        }))
    }

    pub fn precheck(&self, action: &Action) -> Result<(), Fault> {
        let there = self.client.target.destination(&action.namespace)?;
        self.check(action, &there)?;
        self.client.open_breaker(&there.namespace).map_or(Ok(()), Err)
    }

    /// Creates the run's object, unless the action must wait for its turn.
    pub async fn launch(&self, task: &Task, run: &Run) -> Result<Found, Fault> {
        let Task { action, work } = task;
        let claim = self.claim(action, run);
        let key = self.key(action, run)?;
        if let Some(holder) = self.cache.get(&key).filter(|found| found.watched)
            && let Some(wait) = wait_for_predecessor(&holder.value, task, &key)
        {
            return Err(wait);
        }
        let queue = &self.client.shared.admission;
        let namespace = key.namespace.as_str();
        let there = self.client.target.destination(&action.namespace)?;
        self.check(action, &there)?;
        let client = self.client.client.clone();
        let context = LaunchContext {
            kind: self.resource.clone(),
            namespace: namespace.to_owned(),
            client,
        };
        let created = match build::object(work, claim, Purpose::Launch(&context)).await {
            Ok(object) if queue.with(|admission, _| admission.must_ask_by_dry_run(&there, action)) => {
                match self.objects.dry_run(namespace, &object).await {
                    Ok(admitted) => {
                        // The dry run has also shown that no object has this name.
                        let admitted = admitted.parse().unwrap_or_default();
                        let joined = queue.join_if_competing(&there, action, &admitted, &self.resource);
                        joined.map_err(Fault::with_nothing_created)?;
                        self.create(task, claim, &key, object).await
                    }
                    Err(error) => {
                        let mut refusal = classify_refusal(&error, &self.client.shared.rules);
                        refusal.create_outcome = CreateOutcome::OnlyIfEarlier;
                        self.unless_it_exists(task, &key, refusal).await
                    }
                }
            }
            Ok(object) => {
                let created = self.create(task, claim, &key, object).await;
                self.client.record_launch(namespace, created.as_ref().err());
                created
            }
            // A spec that is invalid now was so before, and so no earlier create can have worked.
            Err(fault)
                if matches!(work, Work::Resource(it) if it.generated.is_none())
                    && fault.verdict == Verdict::Invalid =>
            {
                Err(fault)
            }
            // An earlier create may have worked, before something that the build needs went missing.
            Err(fault) => self.unless_it_exists(task, &key, fault).await,
        };
        let entry = queue.record(&there, action, created)?;
        Ok(Found {
            key,
            entry,
            recheck_after: Some(UNWATCHED_TRUST),
        })
    }

    /// Takes over the task's workloads that a restore from a backup has left without an owner.
    pub async fn adopt(&self, task: &Task) -> Result<(), Fault> {
        for (key, entry) in self.cache.owned_by(&task.action.key()) {
            if is_adoptable(&entry, task) {
                let run = entry.ownership.run();
                self.edit_metadata(&key, &entry, |existing| {
                    self.claim(&task.action, &run).adoption(existing)
                })
                .await?;
            }
        }
        Ok(())
    }

    pub async fn read(&self, key: &Key) -> Result<Option<Arc<Entry>>, Fault> {
        self.cache.read_live(key).await.map_err(|error| fault(&error))
    }

    fn key(&self, action: &Action, run: &Run) -> Result<Key, Fault> {
        Ok(Key::new(
            self.client.target.namespace_for(&action.namespace)?,
            &run.name,
        ))
    }

    fn claim<'a>(&'a self, action: &'a Action, run: &'a Run) -> Claim<'a> {
        Claim {
            action,
            run,
            target: &self.client.target,
            installation: &self.client.shared.installation,
        }
    }

    /// Refuses a create that is known, without a request, to be of no use now.
    fn check(&self, action: &Action, there: &Destination) -> Result<(), Fault> {
        // On another target we launch only what we can watch, because only we can clean it up.
        let unwatched = self
            .cache
            .watch_error_in(&there.namespace)
            .filter(|_| !self.client.target.is_local());
        let admission = &self.client.shared.admission;
        self.client
            .outage()
            .or(unwatched.as_ref().map(unwatchable))
            .or_else(|| admission.with(|admission, _| admission.standing_refusal(there, action)))
            .map_or(Ok(()), Err)
    }

    async fn create(
        &self,
        task: &Task,
        claim: Claim<'_>,
        key: &Key,
        mut object: Value,
    ) -> Result<Arc<Entry>, Fault> {
        let answer = if let Work::Resource(resource) = &task.work {
            let mut labelled = object.clone();
            build::label_pods(resource, &mut labelled, claim);
            match self.objects.create(&key.namespace, &labelled).await {
                // Some CRDs have no room for labels in their Pod templates. Their Pods then stay unseen.
                Err(kube::Error::Api(refusal))
                    if refusal.code == 400 && is_about_our_additions(&refusal.message) =>
                {
                    claim.declare_members(&mut object, false);
                    self.objects.create(&key.namespace, &object).await
                }
                answer => answer,
            }
        } else {
            self.objects.create(&key.namespace, &object).await
        };
        let mut refusal = match answer {
            Ok(created) => return Ok(self.cache.learn(&created)),
            Err(error) => classify_refusal(&error, &self.client.shared.rules),
        };
        if matches!(task.work, Work::Resource(_))
            && refusal.cause == Cause::NotFound
            && !refusal.message.starts_with("namespaces")
        {
            let ApiResource {
                api_version, kind, ..
            } = &self.resource;
            refusal.message =
                format!("the cluster has no namespaced kind {api_version} {kind}: is its CRD installed?");
        }
        if matches!(task.work, Work::Resource(_)) && refusal.cause == Cause::RBAC {
            refusal.message += "; the chart grants this for each kind in its values allowedKinds and engines";
        }
        // Admission runs before the check of the name, so any refusal may hide an earlier create that worked.
        self.unless_it_exists(task, key, refusal).await
    }

    /// A refusal counts only once a live read has shown that we have no workload of this name.
    async fn unless_it_exists(
        &self,
        task: &Task,
        key: &Key,
        mut refusal: Fault,
    ) -> Result<Arc<Entry>, Fault> {
        let holder = match self.read(key).await {
            Ok(Some(holder)) if holder.ownership.is_workload_of(&task.action, None) => return Ok(holder),
            Ok(holder) => holder,
            // Neither of these means anything until we know who has the name.
            Err(unread) if refusal.verdict == Verdict::Denied || refusal.cause == Cause::NameTaken => {
                return Err(Fault {
                    create_outcome: refusal.create_outcome,
                    ..unread
                });
            }
            Err(_) => return Err(refusal),
        };
        if let Some(holder) = holder.filter(|_| refusal.cause == Cause::NameTaken) {
            let taken = format!("{refusal}, and does not belong to this action");
            refusal = wait_for_predecessor(&holder, task, key).unwrap_or(Fault::system(refusal.cause, taken));
        }
        // A create that got no answer may still be on its way.
        if refusal.create_outcome != CreateOutcome::Unknown {
            refusal.create_outcome = CreateOutcome::NotCreated;
        }
        Err(refusal)
    }

    /// Merges into the object's metadata what `patch` derives from it, unless the object was replaced.
    async fn edit_metadata(
        &self,
        key: &Key,
        entry: &Entry,
        patch: impl FnOnce(&Value) -> Value,
    ) -> Result<(), Fault> {
        let live = self.objects.get(key).await.map_err(|error| fault(&error))?;
        let Some(live) = live.filter(|live| live.uid() == entry.ownership.uid) else {
            self.cache.forget(key, &entry.ownership.uid);
            return Ok(());
        };
        let mut patch = patch(&live.parse::<Value>().unwrap_or_default()["metadata"]);
        patch["resourceVersion"] = live.resource_version().into();
        let edited = self.objects.merge_metadata(key, patch).await;
        self.cache.update(&edited.map_err(|error| fault(&error))?);
        Ok(())
    }
}

fn unwatchable(error: &WatchError) -> Fault {
    let cause = match error.kind {
        WatchErrorKind::Unauthorized => Cause::Unauthorized,
        WatchErrorKind::Forbidden => Cause::RBAC,
        WatchErrorKind::NotFound => Cause::NotFound,
        WatchErrorKind::Throttled => {
            return Fault::wait(Cause::Throttled, Duration::from_secs(1), &error.message);
        }
        WatchErrorKind::ServerError => Cause::ServerError,
        _ => Cause::Unreachable,
    };
    Fault::system(cause, &error.message)
}

fn is_about_our_additions(message: &str) -> bool {
    let added = [".metadata\"", ".labels\"", ".annotations\""];
    message.contains("unknown field") && added.iter().any(|field| message.contains(field))
}

/// Whether it is this task's own work, without an owner, and still has a result to give.
fn is_adoptable(entry: &Entry, task: &Task) -> bool {
    let ownership = &entry.ownership;
    let has_stopped = match &entry.view {
        View::Pod(pod) => pod.stopped,
        View::Object(object) => object.creates_no_pods(),
        View::Unused => return false,
    };
    let is_orphan = ownership.owner.as_ref().is_some_and(|owner| {
        owner.role == Role::Workload(DeletionPolicy::Disowned)
            && owner.uid != task.action.uid
            && owner.action == task.action.key()
    });
    is_orphan
        && !ownership.is_deleting
        && (!has_stopped || !ownership.finalizers.is_empty())
        && ownership
            .fingerprint
            .is_some_and(|its| build::fingerprint(&task.work) == Some(its))
}

/// The name is held by the workload of an earlier action of the same name. We wait if that workload is
/// about to be deleted, or about to be adopted.
fn wait_for_predecessor(holder: &Entry, task: &Task, key: &Key) -> Option<Fault> {
    let owner = holder
        .ownership
        .owner
        .as_ref()
        .filter(|owner| owner.action == task.action.key() && owner.uid != task.action.uid)?;
    let wait = |message| Fault::new(Verdict::Wait, Cause::PreviousWorkload, message);
    if is_adoptable(holder, task) {
        return Some(Fault::wait(
            Cause::PreviousWorkload,
            Duration::from_secs(1),
            format!("adopting {}", key.name),
        ));
    }
    (holder.ownership.is_deleting || owner.role != Role::Workload(DeletionPolicy::Disowned)).then(|| {
        wait(format!(
            "waiting for {} of an earlier action of this name to go away",
            key.name
        ))
    })
}
