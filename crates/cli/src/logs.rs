//! `logs`.

use crate::{
    Error,
    follow::{Watch, follow},
    pod_log,
    session::Session,
};

pub async fn logs(session: &Session, name: &str, follow_it: bool, attempt: Option<i32>) -> Result<(), Error> {
    let action = session.action(name).await?;
    if let Some(why) = pod_log::why_none(&action) {
        return Err(Error::Input(why));
    }
    let status = action.status.clone().unwrap_or_default();
    if follow_it && attempt.is_none() && !status.is_final() {
        Box::pin(follow(
            session,
            &action,
            Watch { phases: false, logs: true, prefix: false, from_attempt: status.attempts },
        ))
        .await;
        return Ok(());
    }
    let record =
        status.attempt_history.iter().rfind(|record| attempt.is_none_or(|attempt| record.attempt == attempt));
    let which = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
    let record = record.ok_or_else(|| {
        Error::Input(format!("{name} has no Pod{which}; see `kubectl taskaction why {name}`"))
    })?;
    pod_log::print(session, &action, record, follow_it, "").await
}
