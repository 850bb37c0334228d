//! `logs`: prints the logs of an attempt, or follows an action.

use crate::{
    Error,
    follow::{Watch, follow},
    pod_log, pods,
    session::Session,
};

pub async fn logs(session: &Session, name: &str, follow_it: bool, attempt: Option<i32>) -> Result<(), Error> {
    let action = session.action(name).await?;
    if !pods::has_pods(&action) {
        return Err(Error::Input(format!("{name} only waits, so it has no log")));
    }
    let status = action.status.clone().unwrap_or_default();
    if follow_it && attempt.is_none_or(|attempt| attempt == status.attempts) && !status.is_final() {
        let watch = Watch {
            phases: false,
            logs: true,
            prefix: false,
            from_attempt: status.attempts,
            to_attempt: attempt.unwrap_or(i32::MAX),
        };
        let followed = Box::pin(follow(session, &action, watch)).await;
        return followed
            .is_log_complete
            .then_some(())
            .ok_or(Error::Cluster("the log is incomplete".to_owned()));
    }
    let record =
        status.attempt_history.iter().rfind(|record| attempt.is_none_or(|attempt| record.attempt == attempt));
    let which = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
    let record = record.ok_or_else(|| {
        Error::Input(format!(
            "{name} has no Pod{which}; see `kubectl taskaction why {name} -n {}`",
            session.namespace
        ))
    })?;
    Box::pin(pod_log::print(session, &action, record, None, "")).await
}
