//! What the caches keep of each object.

use kube::api::ApiResource;
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_plugin::TargetClient;

use crate::{
    kinds,
    object::ObjectView,
    ownership::{Ownership, Role},
    pod::{PodView, StartGrace, WirePod},
};

pub struct Entry {
    pub ownership: Ownership,
    pub view: View,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every entry is a Pod, so a box would only add an allocation"
)]
pub enum View {
    /// A Pod that is the workload of a task, or a member of another workload.
    Pod(PodView),
    /// The workload of a `spec.resource`, whose state is given by rules.
    Object(Box<ObjectView>),
    /// An object with our labels that is no workload of ours, such as a Job of a RayJob.
    Unused,
}

impl Entry {
    pub fn decode(
        object: &RawObject,
        resource: &ApiResource,
        client: &TargetClient,
        grace: StartGrace,
    ) -> Self {
        let ownership = Ownership::read(object, &client.target, &client.shared);
        let is_member = matches!(ownership.role(), Some(Role::Member(_)));
        let is_pod = resource.group.is_empty() && resource.kind == "Pod";
        let view = if is_pod && (is_member || !ownership.has_rules) {
            View::Pod(PodView::new(
                &WirePod {
                    is_member,
                    ..object.parse().unwrap_or_default()
                },
                grace,
            ))
        } else if is_member || (ownership.owner.is_none() && ownership.finalizers.is_empty()) {
            View::Unused
        } else {
            let kind = kinds::find(&resource.group, &resource.kind);
            let json = object.parse().unwrap_or_default();
            let wake = client.shared.wake.clone();
            let action = ownership.owner.as_ref().map(|owner| owner.action.clone());
            View::Object(Box::new(ObjectView::new(
                kind,
                &resource.kind,
                &json,
                move || {
                    if let Some(action) = &action {
                        wake(action);
                    }
                },
            )))
        };
        Self { ownership, view }
    }

    pub fn as_pod(&self) -> Option<&PodView> {
        if let View::Pod(pod) = &self.view {
            Some(pod)
        } else {
            None
        }
    }

    pub fn as_object(&self) -> Option<&ObjectView> {
        if let View::Object(object) = &self.view {
            Some(object)
        } else {
            None
        }
    }
}

impl Cached for Entry {
    fn owner(&self) -> Option<&Key> {
        self.ownership.owner.as_ref().map(|owner| &owner.action)
    }

    fn inherit(&mut self, earlier: &Self) {
        // Someone has removed its labels, but it is the same object, and we must still release it.
        if self.ownership.owner.is_none() && !self.ownership.finalizers.is_empty() {
            self.ownership.owner.clone_from(&earlier.ownership.owner);
            self.ownership.attempt = earlier.ownership.attempt;
            self.ownership.launch = earlier.ownership.launch;
        }
        match (&mut self.view, &earlier.view) {
            (View::Pod(new), View::Pod(old)) => new.inherit(old),
            (View::Object(new), View::Object(old)) => new.inherit(old),
            _ => {}
        }
    }

    fn cannot_vanish(&self) -> bool {
        !self.ownership.finalizers.is_empty() && !self.ownership.is_deleting
    }
}
