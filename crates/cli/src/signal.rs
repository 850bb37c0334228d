//! `signal`: answers a condition action.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp};

use crate::{
    Error,
    session::{Session, has_ended},
};

pub async fn signal(session: &Session, name: &str, value: &str) -> Result<(), Error> {
    let caller = session.caller().await;
    let actions = Api::<TaskAction>::namespaced(session.client.clone(), &session.namespace);
    let mut tries_left = 3;
    loop {
        let action = session.action(name).await?;
        let literal = taskaction_flyte::signal_value(&action.spec, value)
            .map_err(|why| Error::Input(format!("{name}: {why}")))?;
        match action
            .status
            .as_ref()
            .and_then(|status| status.signal_value.as_ref())
        {
            Some(earlier) if earlier.0 == literal => {
                session.confirm(&[action], "had that answer already");
                return Ok(());
            }
            Some(_) => return Err(Error::Input(format!("{name} already has another answer"))),
            None if has_ended(&action) => return Err(Error::Input(format!("{name} has already ended"))),
            None => {}
        }
        let status = json!({"signalValue": ByteString(literal), "signalledBy": caller, "signalledAt": Time(Timestamp::now())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": action.resource_version()}, "status": status}),
        );
        match actions
            .patch_status(&action.name_any(), &PatchParams::default(), &patch)
            .await
        {
            Err(kube::Error::Api(refusal)) if refusal.is_conflict() && tries_left > 0 => tries_left -= 1,
            answer => {
                session.confirm(&[answer?], "signalled");
                return Ok(());
            }
        }
    }
}
