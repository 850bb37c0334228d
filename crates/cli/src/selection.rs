//! The actions that a command is about: by name, or by label.

use std::collections::HashMap;

use kube::{ResourceExt, api::ListParams};
use taskaction_api::{RETRY_OF, RawJson, TaskAction};
use taskaction_record::Record;

use crate::{
    Error, archived,
    arguments::Selection,
    output,
    session::{Session, decode},
    tally::ActionState,
};

impl Selection {
    /// Every name must exist, so that a typing mistake changes nothing. Actions that are found by label come
    /// without their Pod templates and manifests.
    pub async fn actions(&self, session: &Session) -> Result<Vec<TaskAction>, Error> {
        let mut actions = Vec::new();
        for name in &self.names {
            actions.push(session.action(name).await?);
        }
        if let Some(selector) = &self.selector {
            let keep = |object| match decode(&object) {
                Ok(action) => actions.push(without_work(action)),
                Err(why) => {
                    output::note(&format!("skipping: {why}"));
                    session.undecodable.update(|count| count + 1);
                }
            };
            session
                .actions
                .for_each(&session.namespace, &ListParams::default().labels(selector), keep)
                .await?;
        }
        Ok(actions)
    }

    /// Like [`Self::some_actions`], but a name that the cluster no longer has is looked up in the archive.
    pub async fn actions_or_records(
        &self,
        session: &Session,
    ) -> Result<(Vec<TaskAction>, Vec<Record>), Error> {
        if self.selector.is_some() {
            return Ok((self.some_actions(session).await?, Vec::new()));
        }
        let (mut actions, mut records) = (Vec::new(), Vec::new());
        for name in &self.names {
            match session.find(name).await? {
                Some(action) => actions.push(action),
                None => records.push(archived::latest_record(session, name).await?),
            }
        }
        Ok((actions, records))
    }

    /// Like [`Self::actions`], but a selector that matches nothing is a mistake.
    pub async fn some_actions(&self, session: &Session) -> Result<Vec<TaskAction>, Error> {
        let actions = self.actions(session).await?;
        if let Some(selector) = self.selector.as_ref().filter(|_| actions.is_empty()) {
            return Err(Error::Input(format!(
                "no TaskAction in namespace {} matches {selector}",
                session.namespace
            )));
        }
        Ok(actions)
    }
}

/// Keeps memory in step with the number of actions, and not with their size.
pub fn without_work(mut action: TaskAction) -> TaskAction {
    action.spec.template = action.spec.template.map(|_| RawJson::default());
    if let Some(resource) = &mut action.spec.resource {
        resource.manifest = RawJson::default();
    }
    if let Some(array) = &mut action.spec.array {
        array.items = None;
        array.matrix = None;
    }
    action.metadata.managed_fields = None;
    action.annotations_mut().retain(|key, _| key == RETRY_OF);
    action
}

/// Whether `copy` reruns this very action, and not an earlier one of its name.
pub fn is_retry_of(copy: &TaskAction, original: &TaskAction) -> bool {
    copy.annotations().get(RETRY_OF) == original.metadata.name.as_ref()
        && copy.creation_timestamp() >= original.creation_timestamp()
}

/// A failure that has been run again no longer decides the set's outcome: its copy does.
pub fn drop_retried(actions: &mut Vec<TaskAction>) {
    let mut retried_at = HashMap::new();
    for copy in actions.iter() {
        if let Some(original) = copy.annotations().get(RETRY_OF) {
            let latest = retried_at
                .entry((copy.namespace(), original.clone()))
                .or_default();
            *latest = copy.creation_timestamp().max(Option::take(latest));
        }
    }
    actions.retain(|action| {
        let retried_at = retried_at.get(&(action.namespace(), action.name_any()));
        ActionState::of(action) == ActionState::Succeeded
            || retried_at.is_none_or(|time| *time < action.creation_timestamp())
    });
}
