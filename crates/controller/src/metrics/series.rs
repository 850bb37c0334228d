//! The counter series that exist from the start.

use taskaction_lifecycle::{Cause, CauseClass, code};

use super::Metrics;

const VERBS: [&str; 6] = ["get", "watch", "create", "update", "patch", "delete"];
const RESPONSES: [&str; 17] = [
    "none", "200", "201", "202", "400", "401", "403", "404", "409", "410", "413", "422", "429", "500", "502",
    "503", "504",
];

impl Metrics {
    pub(super) fn register_series(&self, plugin_codes: &[&'static str]) {
        for check in Cause::all_in(CauseClass::Denial) {
            self.denials.register_series(&[("cause", check.name())]);
        }
        self.finished
            .register_series(&[("outcome", "succeeded"), ("code", "")]);
        self.finished
            .register_series(&[("outcome", "aborted"), ("code", code::ABORTED)]);
        for code in code::OF_THE_OPERATOR
            .iter()
            .chain(&code::OF_TASKS)
            .chain(plugin_codes)
        {
            self.finished
                .register_series(&[("outcome", "failed"), ("code", code)]);
            self.retries.register_series(&[("code", code)]);
        }
        for sink in ["webhook", "archive", "traces", "kubernetes"] {
            self.sink_failures.register_series(&[("sink", sink)]);
        }
        for cause in refusals() {
            self.cleanup_failures.register_series(&[("cause", cause.name())]);
        }
        for (verb, response) in VERBS
            .iter()
            .flat_map(|verb| RESPONSES.map(|response| (*verb, response)))
        {
            drop(
                self.requests
                    .get_or_create(&[("verb", verb.to_owned()), ("code", response.to_owned())]),
            );
        }
    }

    pub(crate) fn register_plugin(&self, name: &'static str) {
        for fault in Cause::all_in(CauseClass::SystemFault) {
            self.system_failures
                .register_series(&[("plugin", name), ("cause", fault.name())]);
        }
    }

    pub(crate) fn register_failovers_from(&self, target: &str) {
        for cause in refusals().chain([Cause::Unschedulable]) {
            self.failovers
                .register_series(&[("target", target.to_owned()), ("cause", cause.to_string())]);
        }
    }
}

/// The causes that a refused request can have.
fn refusals() -> impl Iterator<Item = Cause> {
    Cause::all_in(CauseClass::SystemFault)
        .chain(Cause::all_in(CauseClass::Denial))
        .chain([Cause::Throttled])
}
