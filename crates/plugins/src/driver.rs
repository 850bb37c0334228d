//! Creates, finds, stops and releases Kubernetes objects for plugins, exactly one for each run.

mod events;

use std::{sync::Arc, time::Duration};

use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, RawObject};
use taskaction_lifecycle::{Cause, Fault, Residue, Run, Stage, Verdict};

pub use self::events::EventProbe;
use crate::{
    Container, Fate, Place, Site, Task, Workload, fault,
    fault::unwatchable,
    judge_refusal,
    marks::{self, Marks},
};

/// How long our own read or create stands in for a watch that has not shown the object.
const UNWATCHED_TRUST: Duration = Duration::from_secs(10);

/// What a plugin keeps of each of its objects.
pub trait View: Send + Sync + 'static {
    /// Whether any of it runs, or could, without having been asked to stop.
    fn needs_abort(&self) -> bool;

    fn stopped(&self) -> bool;

    fn containers(&self) -> Arc<[Container]> {
        Arc::default()
    }

    /// Carries over what only an earlier version of the object showed.
    fn inherit(&mut self, _earlier: &Self) {}
}

pub struct Tracked<V> {
    pub marks: Marks,
    pub view: V,
}

impl<V: View> Cached for Tracked<V> {
    fn owner(&self) -> Option<&Key> {
        self.marks.owner.as_ref().map(|owner| &owner.action)
    }

    fn inherit(&mut self, earlier: &Self) {
        self.view.inherit(&earlier.view);
    }
}

/// One of our objects, and when to look again if no watch covers it.
pub struct Sighting<V> {
    pub key: Key,
    pub object: Arc<Tracked<V>>,
    pub recheck_after: Option<Duration>,
}

/// One kind of object at one site.
pub struct Driver<V> {
    pub site: Arc<Site>,
    pub cache: Cache<Tracked<V>>,
    objects: Collection,
}

impl<V: View> Driver<V> {
    pub fn start(
        site: Arc<Site>,
        kind: ApiResource,
        view: impl Fn(&RawObject) -> V + Send + Sync + 'static,
    ) -> Self {
        let objects = Collection::new(site.client.clone(), kind);
        let labels = Some(marks::selector(&site.target, &site.common.installation));
        let options = CacheOptions { labels, ..site.scope.clone() };
        let (wake, there) = (site.common.wake.clone(), site.clone());
        let _span = tracing::info_span!(parent: None, "watch", target = site.target.name).entered();
        let cache = Cache::start(
            &objects,
            &options,
            move |object| Tracked {
                marks: Marks::read(object, &there.target, &there.common),
                view: view(object),
            },
            move |_, tracked: &Tracked<V>| tracked.owner().into_iter().for_each(|action| wake(action)),
        );
        Self { site, cache, objects }
    }

    /// The run's object. That a launched one is missing is believed only from a live read.
    pub async fn find(&self, task: &Task, run: &Run) -> Result<Option<Sighting<V>>, Fault> {
        let key = match self.key(task, run) {
            Ok(key) => key,
            // The launch will say why it may not be there.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            Err(denial) => return Err(denial),
        };
        let cached = self.cache.get(&key).filter(|found| found.value.marks.belongs_to(&task.subject));
        let (object, recheck_after) = match cached {
            Some(found) if found.watched => (Some(found.value), None),
            Some(found) if found.age < UNWATCHED_TRUST => {
                (Some(found.value), UNWATCHED_TRUST.checked_sub(found.age))
            }
            // If it exists after all, the create will find out.
            None if run.stage == Stage::Unlaunched => (None, None),
            _ => (self.read(&key).await?, Some(UNWATCHED_TRUST)),
        };
        let ours = object.filter(|object| object.marks.belongs_to(&task.subject));
        Ok(ours.map(|object| Sighting { key, object, recheck_after }))
    }

    pub fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        let namespace = self.key(task, run)?.namespace;
        self.check(task, &namespace)?;
        self.site.strikes.last_if_resting(&namespace).map_or(Ok(()), Err)
    }

    /// Creates what `build` gives, unless the action must wait for its turn.
    pub async fn launch(
        &self,
        task: &Task,
        run: &Run,
        build: impl AsyncFnOnce(Place) -> Result<Value, Fault>,
    ) -> Result<Sighting<V>, Fault> {
        let (site, key) = (&self.site, self.key(task, run)?);
        if let Some(holder) = self.cache.get(&key).filter(|found| found.watched)
            && let Some(wait) = wait_for_predecessor(&holder.value.marks, task, &key)
        {
            return Err(wait);
        }
        self.check(task, &key.namespace)?;
        let built = build(Place { namespace: key.namespace.to_string(), client: site.client.clone() })
            .await
            .and_then(|mut object| {
                marks::stamp(&mut object, &task.subject, run, &site.target, &site.common.installation)
                    .map(|()| object)
            });
        let created = match built {
            Ok(object) => {
                let created = self.create(task, &key, &object).await;
                site.strikes.note_launch(&key.namespace, created.as_ref().err());
                created
            }
            // An earlier create may have worked, before what it needed went missing.
            Err(fault) => self.unless_it_exists(task, &key, fault).await,
        };
        let object = site.waitlist.record(&key.namespace, &task.subject, created)?;
        Ok(Sighting { key, object, recheck_after: Some(UNWATCHED_TRUST) })
    }

    fn key(&self, task: &Task, run: &Run) -> Result<Key, Fault> {
        Ok(Key::new(self.site.target.namespace_for(&task.subject.namespace)?, &run.name))
    }

    /// What is known, without a request, to stand in the way of a create.
    fn check(&self, task: &Task, namespace: &str) -> Result<(), Fault> {
        // Work elsewhere must be watched: it may have to be stopped when its action is long gone.
        let unwatched = self.cache.trouble_in(namespace).filter(|_| !self.site.target.is_local());
        self.site.outage().or(unwatched.as_ref().map(unwatchable)).map_or(Ok(()), Err)?;
        self.site.waitlist.take_turn(namespace, &task.subject)
    }

    async fn create(&self, task: &Task, key: &Key, object: &Value) -> Result<Arc<Tracked<V>>, Fault> {
        match self.objects.create(&key.namespace, object).await {
            Ok(created) => Ok(self.cache.learn(&created)),
            // Admission runs before the name check, so any answer may hide an earlier create that worked.
            Err(error) => {
                self.unless_it_exists(task, key, judge_refusal(&error, &self.site.common.rules)).await
            }
        }
    }

    /// A refusal counts only once a live read shows no workload of ours.
    async fn unless_it_exists(
        &self,
        task: &Task,
        key: &Key,
        mut refusal: Fault,
    ) -> Result<Arc<Tracked<V>>, Fault> {
        let holder = match self.read(key).await {
            Ok(Some(holder)) if holder.marks.belongs_to(&task.subject) => return Ok(holder),
            Ok(holder) => holder,
            Err(unread) if refusal.verdict == Verdict::Denied => {
                return Err(Fault { residue: refusal.residue, ..unread });
            }
            Err(_) => return Err(refusal),
        };
        if let Some(holder) = holder.filter(|_| refusal.cause == Cause::NAME_TAKEN) {
            let taken = format!("{refusal}, and does not belong to this action");
            refusal =
                wait_for_predecessor(&holder.marks, task, key).unwrap_or(Fault::system(refusal.cause, taken));
        }
        // A create that got no answer may still be on its way.
        if refusal.residue != Residue::Possible {
            refusal.residue = Residue::None;
        }
        Err(refusal)
    }

    async fn read(&self, key: &Key) -> Result<Option<Arc<Tracked<V>>>, Fault> {
        self.cache.read_live(key).await.map_err(|error| fault(&error))
    }

    pub fn workloads(&self, action: &Key) -> Vec<Workload> {
        let describe = |(key, object): (Key, Arc<Tracked<V>>)| {
            let (marks, owner) = (&object.marks, object.marks.owner.as_ref()?);
            let (name, target) = (key.name.to_string(), self.site.target.name.clone());
            let run = Run {
                attempt: marks.attempt,
                launch: marks.launch,
                name,
                target,
                stage: Stage::Launched,
                ..Run::default()
            };
            Some(Workload {
                key,
                uid: marks.uid.clone(),
                run,
                stopped: object.view.stopped(),
                containers: object.view.containers(),
                action_uid: owner.uid.clone(),
                needs_abort: object.view.needs_abort(),
                needs_finalize: !marks.held_by.is_empty(),
                fate: if marks.deleting { Fate::Collected } else { owner.fate },
            })
        };
        self.cache.owned_by(action).into_iter().filter_map(describe).collect()
    }

    pub async fn patch(&self, workload: &Workload, operations: Vec<Value>) -> Result<(), Fault> {
        self.note(workload, self.objects.patch(&workload.key, &workload.uid, operations).await)
    }

    pub async fn delete(&self, workload: &Workload, propagation: &str) -> Result<(), Fault> {
        self.note(workload, self.objects.delete(&workload.key, &workload.uid, propagation).await)
    }

    /// Removes our finalizers, and leaves those of others.
    pub async fn release(&self, workload: &Workload) -> Result<(), Fault> {
        let Some(found) = self.cache.get(&workload.key).filter(|found| !found.value.marks.held_by.is_empty())
        else {
            return Ok(());
        };
        let operations = found.value.marks.held_by.iter().rev().flat_map(|(index, finalizer)| {
            let path = format!("/metadata/finalizers/{index}");
            [json!({"op": "test", "path": path, "value": finalizer}), json!({"op": "remove", "path": path})]
        });
        let released = self.patch(workload, operations.collect()).await;
        // The patch may have failed only because our copy was old.
        if released.is_err() && self.read(&workload.key).await?.is_none_or(|now| now.marks.held_by.is_empty())
        {
            return Ok(());
        }
        released
    }

    fn note(&self, workload: &Workload, answer: Result<Option<RawObject>, kube::Error>) -> Result<(), Fault> {
        match answer.map_err(|error| fault(&error))? {
            Some(object) => self.cache.update(&object),
            None => self.cache.forget(&workload.key, &workload.uid),
        }
        Ok(())
    }
}

/// The workload of a deleted action of the same name is on its way out, and its end wakes us.
fn wait_for_predecessor(holder: &Marks, task: &Task, key: &Key) -> Option<Fault> {
    let owner =
        holder.owner.as_ref().filter(|owner| owner.action == task.key() && owner.uid != task.subject.uid)?;
    let message = format!("waiting for {} of an earlier action of this name to go away", key.name);
    (holder.deleting || owner.fate != Fate::Disowned)
        .then(|| Fault::new(Verdict::Wait, Cause::PREVIOUS_WORKLOAD, message))
}
