//! A volume that will not mount.

use std::time::Duration;

use taskaction_lifecycle::{Cause, Report, State};

use super::{StartGrace, view::PodView};
use crate::{Site, driver::Sighting};

/// Puts a failed mount, if there is one, in place of a report that the Pod is starting.
pub async fn explain(site: &Site, pod: &Sighting<PodView>, grace: StartGrace, report: &mut Report) {
    let Some(probe) = &pod.object.view.mounts else { return };
    if let Some((_, message)) = probe.latest(site, pod, "FailedMount", report).await {
        // Any other volume, such as a disk that is still attaching, has until queueTimeout.
        let is_missing =
            [": secret \"", ": configmap \"", "non-existent "].iter().any(|sign| message.contains(sign));
        let grace = if is_missing { grace.missing_config } else { Duration::MAX };
        report.state = State::Blocked { cause: Cause::FAILED_MOUNT, message, grace, retryable: false };
    }
}
