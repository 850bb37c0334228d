//! `abort`: stops an action.

use kube::ResourceExt;
use serde_json::json;
use taskaction_cluster::Key;
use taskaction_flyte::is_flytes;

use crate::{
    Error,
    session::{Session, has_ended},
};

pub async fn abort(session: &Session, name: &str) -> Result<(), Error> {
    let action = session.action(name).await?;
    let (key, uid) = (Key::new(&session.namespace, action.name_any()), action.uid().unwrap_or_default());
    let (changed, what_happened) = if has_ended(&action) {
        (None, "had already ended")
    } else if is_flytes(&action.spec) {
        // That is how Flyte tells an abort from a failure.
        (session.actions.delete(&key, &uid, "Background").await?, "deleted")
    } else {
        let set = json!({"op": "add", "path": "/spec/abort", "value": true});
        (session.actions.patch(&key, &uid, vec![set]).await?, "aborted")
    };
    session.confirm(&[changed.and_then(|object| object.parse().ok()).unwrap_or(action)], what_happened);
    Ok(())
}
