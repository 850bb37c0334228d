//! Flyte's actions, with the stand-in node and local files. `on_a_node::sdk` runs real tasks.

mod cache;
mod conditions;
mod events;
mod families;
pub mod rig;
mod settings;
mod takeover;
mod tasks;

use taskaction_flyte::messages::DESCRIPTORS;
use taskaction_testbed::process::output;

use crate::Test;

#[tokio::test]
async fn every_declared_field_is_as_in_flyteidl2() -> Test {
    let checked = output(&mut rig::python("descriptors.py")?, DESCRIPTORS).await?;
    assert!(checked.status.success(), "{}", String::from_utf8(checked.stderr)?);
    assert!(String::from_utf8(checked.stdout)?.trim().parse::<u32>()? > 300);

    // Field 5 of RetryStrategy, renumbered.
    let field = b"\x0a\x07retries\x18\x05\x20\x01\x28\x0d";
    let at = DESCRIPTORS
        .windows(field.len())
        .position(|bytes| bytes == field)
        .unwrap();
    let mut wrong = DESCRIPTORS.to_vec();
    wrong[at + 10] = 1;
    let refusal = output(&mut rig::python("descriptors.py")?, &wrong).await?;
    assert!(String::from_utf8(refusal.stderr)?.contains("RetryStrategy.retries"));
    Ok(())
}
