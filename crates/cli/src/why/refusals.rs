//! Finds the actions whose status the operator is not allowed to write. Only an Event can say so.

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use taskaction_api::TaskAction;
use taskaction_api::UPDATE_REFUSED;
use taskaction_cluster::Collection;

use crate::session::Session;

pub struct Refusals(Vec<Event>);

impl Refusals {
    /// In every namespace if `namespace` is empty. A user who may not list Events finds none.
    pub async fn list(session: &Session, namespace: &str) -> Self {
        let params =
            ListParams::default().fields(&format!("involvedObject.kind=TaskAction,reason={UPDATE_REFUSED}"));
        let mut events = Vec::new();
        let keep = |event: taskaction_cluster::RawObject| events.extend(event.parse::<Event>());
        let _ = Collection::of::<Event>(session.client.clone())
            .for_each(namespace, &params, keep)
            .await;
        Self(events)
    }

    /// The refusal's message, if the action has not changed since.
    pub fn of(&self, action: &TaskAction) -> Option<&str> {
        let is_about_it = |event: &&Event| {
            let object = &event.involved_object;
            let metadata = &action.metadata;
            (&object.uid, &object.resource_version) == (&metadata.uid, &metadata.resource_version)
        };
        self.0.iter().find(is_about_it)?.message.as_deref()
    }
}
