//! Finds out whether the API server refuses the Pods of an object. Only that object's controller gets the answer.

use std::time::Duration;

use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{ApiError, Cause, Fault, Verdict, classify, members::Member};
use taskaction_plugin::{classify_refusal, fault};

use super::{driver::Driver, drivers::Drivers};
use crate::{
    build,
    events::{EventProbe, EventQuery, EventSummary},
    object::ObjectView,
};

/// When to look next, and what the last look found.
#[derive(Clone, Default)]
pub struct RefusalProbe {
    newest_pod: Option<Timestamp>,
    events: Option<EventProbe>,
    found: Option<Fault>,
    /// The time of a webhook's refusal that a dry run did not repeat.
    unconfirmed_at: Option<Timestamp>,
}

pub struct Search<'a> {
    pub drivers: &'a Drivers,
    pub driver: &'a Driver,
    pub key: &'a Key,
    pub uid: &'a str,
    pub object: &'a ObjectView,
    pub members: &'a [Member],
}

impl Search<'_> {
    /// If it `is_needed`: the refusal that stands, and how long until the next look. A new Pod starts the back-off again.
    pub async fn run(
        &self,
        is_needed: bool,
        newest_pod: Option<Timestamp>,
    ) -> Option<(Option<Fault>, Duration)> {
        let mut probe = self.object.memory.lock().refusals.clone();
        if !is_needed || newest_pod > probe.newest_pod {
            probe = RefusalProbe {
                newest_pod: probe.newest_pod.max(newest_pod),
                ..RefusalProbe::default()
            };
        }
        let events = is_needed.then(|| probe.events.get_or_insert_default().clone());
        if let Some(events) = events.as_ref().filter(|events| events.next_in().is_zero()) {
            let source = &self.object.refusal_events;
            let query = EventQuery {
                client: &self.drivers.client,
                namespace: &self.key.namespace,
                selector: source.selector(self.uid),
            };
            // A refusal is over once a Pod has been created after it.
            let is_current = |event: &EventSummary| {
                event.at >= self.object.created_at && Some(event.at) > probe.newest_pod
            };
            probe.found = match events
                .latest(&query, |event| source.covers(event))
                .await
                .filter(is_current)
            {
                Some(event) => Some(self.judge(&event, &mut probe.unconfirmed_at).await),
                None => self.unreported().await,
            };
        }
        let found = probe.found.clone();
        self.object.memory.lock().refusals = probe;
        Some((found, events?.next_in()))
    }

    /// An Event has no status code, and a webhook's own 503 reads like its denial. A dry run gets the code.
    async fn judge(&self, event: &EventSummary, unconfirmed_at: &mut Option<Timestamp>) -> Fault {
        let reported = classify(
            &ApiError::from_message(&event.message),
            &self.drivers.client.shared.rules,
        );
        if reported.cause != Cause::Webhook {
            return reported;
        }
        match self.dry_run("/spec").await {
            Some(refusal) if refusal.cause == Cause::Webhook => reported,
            Some(refusal) if refusal.verdict != Verdict::Denied => refusal,
            // It refuses again what the controller sends, and never what we do.
            _ if *unconfirmed_at.get_or_insert(event.at) < event.at => reported,
            _ => Fault::new(Verdict::Wait, Cause::WebhookUnavailable, &reported.message),
        }
    }

    async fn unreported(&self) -> Option<Fault> {
        let lacks_primary = self.members.iter().all(|member| member.primary.is_none());
        let template = self.object.unreported_template.filter(|_| lacks_primary)?;
        self.dry_run(template)
            .await
            .filter(|refusal| refusal.verdict != Verdict::System)
    }

    /// The first refusal of a Pod that is made from one of the templates below `pointer`.
    async fn dry_run(&self, pointer: &str) -> Option<Fault> {
        let object: Value = match self.driver.objects.get(self.key).await {
            Ok(object) => object?.parse().ok()?,
            Err(error) => return Some(fault(&error).before_a_launch()),
        };
        for pod in build::member_pods(&object, pointer) {
            if let Err(error) = self.drivers.pods.objects.dry_run(&self.key.namespace, &pod).await {
                return Some(classify_refusal(&error, &self.drivers.client.shared.rules));
            }
        }
        None
    }
}
