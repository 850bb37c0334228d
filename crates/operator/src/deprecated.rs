//! Names from earlier releases, kept so that code written against them still compiles.

use kube::Client;
use serde_json::Value;
use taskaction_lifecycle::Fault;

use crate::Config;

#[deprecated(note = "moved to `taskaction_controller::Rendered`")]
pub type Rendered = taskaction_controller::Rendered;

#[deprecated(note = "use `taskaction_controller::Previewer`")]
pub async fn preview(
    config: &Config,
    manifest: &Value,
    cluster: Option<&Client>,
) -> Result<Vec<taskaction_controller::Rendered>, Fault> {
    config.previewer().preview(manifest, cluster).await
}
