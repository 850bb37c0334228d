//! Finds in the archive what the cluster no longer has.

use std::time::Duration;

use taskaction_archive::{Archive, Location};
use taskaction_record::Record;
use tokio::time::timeout;

use crate::{
    Error, output,
    session::{Session, bare_name},
};

/// A client without credentials would go on trying for minutes.
const PATIENCE: Duration = Duration::from_secs(15);

/// `None` if there is none, as far as this user can tell.
pub async fn open(session: &Session) -> Result<Option<&Archive>, Error> {
    Ok(session.archive.get_or_try_init(|| find(session)).await?.as_ref())
}

async fn find(session: &Session) -> Result<Option<Archive>, Error> {
    let location = match &session.archive_url {
        Some(url) => Some(
            url.parse::<Location>()
                .map_err(|why| Error::Input(format!("--archive: {why}")))?,
        ),
        None => session
            .settings()
            .await
            .ok()
            .and_then(|config| Some(config.archive.as_ref()?.url.clone())),
    };
    Ok(location.map(|location| location.open()).transpose()?)
}

pub async fn in_time<T>(
    request: impl Future<Output = Result<T, taskaction_archive::Error>>,
) -> Result<T, Error> {
    let silence = |_| {
        Error::Cluster(format!(
            "the archive has not answered in {PATIENCE:?}: are your credentials for it in the environment?"
        ))
    };
    Ok(timeout(PATIENCE, request).await.map_err(silence)??)
}

/// That of the latest action of this name, which is not in the cluster.
pub async fn latest_record(session: &Session, name: &str) -> Result<Record, Error> {
    let absence = session.absence_of(name);
    let archive = open(session)
        .await?
        .ok_or_else(|| Error::Input(absence.clone()))?;
    let keys = in_time(archive.runs_of(&session.namespace, bare_name(name)?)).await;
    for key in keys.map_err(|error| Error::Cluster(format!("{absence}, and {error}")))? {
        if let Some(record) = unless_unreadable(session, archive.read(&key).await)? {
            return Ok(record);
        }
    }
    Err(Error::Input(format!("{absence}, or in the archive")))
}

/// A damaged or newer record is reported and skipped.
pub fn unless_unreadable(
    session: &Session,
    read: Result<Record, taskaction_archive::Error>,
) -> Result<Option<Record>, Error> {
    match read {
        Ok(record) => Ok(Some(record)),
        // The bucket's lifecycle rule has removed it since the list.
        Err(error) if error.is_not_found() => Ok(None),
        Err(error @ taskaction_archive::Error::Store(_)) => Err(error.into()),
        Err(why) => {
            output::note(&format!("skipping: {why}"));
            session.undecodable.update(|count| count + 1);
            Ok(None)
        }
    }
}
