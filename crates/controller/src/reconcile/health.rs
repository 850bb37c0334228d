//! Keeps a finished action readable for kstatus, which Helm and Flux use.

use taskaction_api::TaskActionStatus;
use taskaction_lifecycle::{Fault, has_stale_health, refresh_health};
use taskaction_plugins::fault;

use super::{Reconciler, State};
use crate::action::{Action, Stored};

impl Reconciler {
    /// An edit after the end, or an end that an earlier release recorded, needs one more write.
    pub(super) async fn refresh_final_status(
        &self,
        action: &Action,
        cached: &TaskActionStatus,
        state: &mut State,
    ) -> Result<(), Fault> {
        // A frontend's own services read its finished actions, and no deployment tool does.
        if !has_stale_health(cached, action.generation) || action.frontend(&self.targets).is_some() {
            return Ok(());
        }
        // The cached status has lost its messages.
        let live = self.actions.api.get(&action.key).await.map_err(|error| fault(&error))?;
        let Some(live) = live.filter(|live| live.resource_version() == action.resource_version) else {
            return Ok(());
        };
        let Some(mut status) = Stored::whole(&live, |_| false).2 else { return Ok(()) };
        refresh_health(&mut status, action.generation);
        self.write_status(action, &status, state).await.map(drop)
    }
}
