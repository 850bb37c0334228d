//! Names from earlier releases, kept so that code written against them still compiles.

use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_lifecycle::{Decision, Observation, Policy, Subject, decide};

use crate::{Condition, Flyte, FlyteAction};

impl Flyte {
    #[deprecated(note = "use `Frontend::decorate`")]
    pub fn dress(&self, action: &FlyteAction<'_>, status: &mut TaskActionStatus, now: Timestamp) {
        self.set_own_fields(action, status, now);
    }
}

impl Condition {
    #[deprecated(
        note = "a plugin now reports on conditions, and `taskaction_lifecycle::decide` takes the step"
    )]
    pub fn decide(&self, status: &TaskActionStatus, now: Timestamp) -> Decision {
        let report = self.clone().with_signal_from(status).report(now);
        decide(&Subject::default(), status, Observation::Seen(report), &Policy::default(), now)
    }
}
