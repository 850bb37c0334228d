//! The member Pods of a workload. Another controller owns them, so we never patch or delete them.

use std::{collections::HashSet, sync::Arc};

use kube::api::ListParams;
use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, StopRequest, members::SuccessBasis};
use taskaction_plugin::fault;

use super::{drivers::Drivers, entry::Entry};
use crate::{object::ObjectView, ownership::WORKLOAD_LABEL, pod::PodView};

/// Sorted by name.
#[derive(Default)]
pub struct Members(Vec<(Key, Arc<Entry>)>);

impl Members {
    pub fn of(drivers: &Drivers, action: &Key, workload: &str, object: &ObjectView) -> Self {
        object
            .members_uid
            .as_ref()
            .map(|uid| Self::cached(drivers, action, workload, uid).without_copies(object))
            .unwrap_or_default()
    }

    pub fn cached(drivers: &Drivers, action: &Key, workload: &str, action_uid: &str) -> Self {
        Self::among(drivers.pods.cache.owned_by(action), workload, action_uid)
    }

    /// The members according to the API server. They are not stored, since the watch will bring them.
    pub async fn listed(drivers: &Drivers, workload: &Key, action_uid: &str) -> Result<Self, Fault> {
        let pods = &drivers.pods;
        let params = ListParams::default().labels(&format!("{WORKLOAD_LABEL}={}", workload.name));
        let mut entries = Vec::new();
        let listed = pods.objects.for_each(&workload.namespace, &params, |pod| {
            let mut entry = Entry::decode(&pod, &pods.resource, &drivers.client, drivers.grace);
            if let Some(earlier) = pods
                .cache
                .get(&pod.key())
                .filter(|earlier| earlier.value.ownership.uid == pod.uid())
            {
                taskaction_cluster::Cached::inherit(&mut entry, &earlier.value);
            }
            entries.push((pod.key(), Arc::new(entry)));
        });
        listed.await.map_err(|error| fault(&error))?;
        Ok(Self::among(entries, &workload.name, action_uid))
    }

    /// Adds the last versions of a Job's Pods that have just gone, since its count of successes may include them.
    pub fn with_departed(&self, drivers: &Drivers, workload: &str, object: &ObjectView) -> Self {
        let mut all = self.0.clone();
        if let (Some(action_uid), SuccessBasis::Counts(_)) = (&object.members_uid, &object.reading.success) {
            let present: HashSet<_> = self.iter().map(|(_, uid, _)| uid).collect();
            let departed = drivers.pods.departures.of(workload, action_uid);
            all.extend(
                departed
                    .into_iter()
                    .filter(|(_, pod)| !present.contains(pod.ownership.uid.as_str())),
            );
        }
        Self(all).without_copies(object)
    }

    /// Leaves out the Pods that only have the labels of the object's own, such as a copy for debugging.
    pub fn without_copies(mut self, object: &ObjectView) -> Self {
        self.0
            .retain(|(_, pod)| pod.ownership.has_owner_reference || !object.owns_its_pods);
        self
    }

    fn among(mut pods: Vec<(Key, Arc<Entry>)>, workload: &str, action_uid: &str) -> Self {
        pods.retain(|(_, pod)| pod.ownership.is_member_of(workload, action_uid));
        pods.sort_by(|(left, _), (right, _)| left.cmp(right));
        Self(pods)
    }

    /// The name, UID and view of each.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &PodView)> {
        self.0.iter().filter_map(|(key, entry)| {
            Some((key.name.as_str(), entry.ownership.uid.as_str(), entry.as_pod()?))
        })
    }

    pub fn all_stopped(&self) -> bool {
        self.iter().all(|(.., pod)| pod.stopped)
    }

    /// Whether some can still run, but all of those are being deleted.
    pub fn are_terminating(&self) -> bool {
        !self.all_stopped()
            && self
                .0
                .iter()
                .all(|(_, entry)| entry.ownership.is_deleting || entry.as_pod().is_none_or(|pod| pod.stopped))
    }

    /// When the last of those that are being stopped must have.
    pub fn grace_ends_at(&self, now: Timestamp) -> Timestamp {
        let ends = self
            .iter()
            .filter(|(.., pod)| !pod.stopped)
            .filter_map(|(.., pod)| match pod.stop_request(now) {
                StopRequest::Sent { grace_ends_at } => Some(grace_ends_at),
                _ => None,
            });
        ends.max().unwrap_or_default()
    }

    /// When the newest of them was created.
    pub fn newest(&self) -> Option<Timestamp> {
        self.iter().map(|(.., pod)| pod.created_at).max()
    }
}
