//! The last versions of member Pods that got the phase `Succeeded` while they were being deleted.
//!
//! Only that version tells whether the task had finished or was killed. Such a Pod has no finalizer of ours, so it is
//! often gone before the reconcile that it has caused. That reconcile stores what it learns.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use taskaction_cluster::Key;

use super::entry::Entry;
use crate::ownership::Role;

const LIMIT: usize = 512;

#[derive(Default)]
pub struct Departures(Mutex<VecDeque<(Key, Arc<Entry>)>>);

impl Departures {
    pub fn note(&self, key: &Key, entry: &Arc<Entry>) {
        let is_member = matches!(entry.ownership.role(), Some(Role::Member(_)));
        if is_member
            && entry
                .as_pod()
                .is_some_and(|pod| pod.looks_successful && pod.is_deleting())
        {
            let mut latest = self.0.lock();
            latest.retain(|(known, _)| known != key);
            latest.truncate(LIMIT - 1);
            latest.push_front((key.clone(), entry.clone()));
        }
    }

    pub fn of(&self, workload: &str, action_uid: &str) -> Vec<(Key, Arc<Entry>)> {
        let latest = self.0.lock();
        latest
            .iter()
            .filter(|(_, pod)| pod.ownership.is_member_of(workload, action_uid))
            .cloned()
            .collect()
    }
}
