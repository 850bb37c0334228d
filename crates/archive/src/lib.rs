//! Records and logs in a bucket. The operator writes them, and the kubectl plugin reads them.
//!
//! Everything of a namespace is under its own prefix, and [`layout`] has the keys below that. An object is written whole, and
//! never changed to say something else, so a write can be repeated.

pub mod layout;
mod location;
mod reading;

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use taskaction_api::text;
use taskaction_record::{Log, Record};

use self::layout::LogFolder;
pub use self::{location::Location, reading::Entry};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the archive: {}", text::capped(&without_queries(&text::error_chain(.0)), 1024))]
    Store(#[from] object_store::Error),
    #[error("{key} is damaged: {problem}")]
    Damaged { key: Path, problem: String },
    #[error("{key} has version {version}, and needs a newer program")]
    Newer { key: Path, version: u64 },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Store(object_store::Error::NotFound { .. }))
    }
}

/// The query of a URL can be a credential, as Azure's SAS is.
fn without_queries(message: &str) -> String {
    let words = message.split(' ').map(|word| {
        word.split_once('?')
            .filter(|_| word.contains("://"))
            .map_or(word, |(url, _)| url)
    });
    words.collect::<Vec<_>>().join(" ")
}

pub struct Archive {
    store: Arc<dyn ObjectStore>,
    /// A folder lists its files in no order. A bucket lists its keys in ascending order.
    is_a_folder: bool,
}

/// A log that the archive has.
#[derive(Clone)]
pub struct StoredLog {
    pub workload: String,
    pub log: Log,
    pub key: Path,
    /// In seconds since the epoch.
    pub stored_at: i64,
}

impl Archive {
    /// It adds which logs the archive has of each attempt.
    pub async fn put_record(&self, record: &Record) -> Result<(), Error> {
        let mut record = record.clone();
        if !record.attempts.is_empty() {
            let logs = self
                .logs(&LogFolder::of_action(&record.namespace, &record.uid))
                .await?;
            for attempt in &mut record.attempts {
                let own = logs.iter().filter(|stored| stored.workload == attempt.workload);
                attempt.logs = Some(own.map(|stored| stored.log.clone()).collect());
            }
        }
        let json = Bytes::from(record.to_json());
        let [by_name, by_time] = [layout::by_name(&record), layout::by_time(&record)];
        futures::future::try_join(
            self.store.put(&by_name, json.clone().into()),
            self.store.put(&by_time, json.into()),
        )
        .await?;
        Ok(())
    }

    pub async fn put_log(
        &self,
        folder: &LogFolder,
        workload: &str,
        log: &Log,
        content: Bytes,
    ) -> Result<(), Error> {
        self.store.put(&folder.log(workload, log), content.into()).await?;
        Ok(())
    }

    /// The logs anywhere below a folder, oldest first.
    pub async fn logs(&self, folder: &LogFolder) -> Result<Vec<StoredLog>, Error> {
        let objects: Vec<_> = self.store.list(Some(&folder.0)).try_collect().await?;
        let describe = |object: object_store::ObjectMeta| {
            let (workload, log) = layout::parse_log(&object.location)?;
            Some(StoredLog {
                workload,
                log,
                stored_at: object.last_modified.timestamp(),
                key: object.location,
            })
        };
        let mut logs: Vec<_> = objects.into_iter().filter_map(describe).collect();
        logs.sort_by_key(|stored| (stored.stored_at, stored.key.clone()));
        Ok(logs)
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use taskaction_api::Timestamp;

    use super::*;

    #[tokio::test]
    async fn the_newest_come_first_and_a_bad_record_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        for url in [
            format!("file://{}/made", folder.path().display()),
            "memory:///prefix".to_owned(),
        ] {
            let archive = url.parse::<Location>().unwrap().open().unwrap();
            let model: Record = serde_json::from_str(include_str!("../../record/version-1.json")).unwrap();
            let at = |second| {
                let time = Timestamp::from_second(second).unwrap();
                Record {
                    created_at: time,
                    finished_at: time,
                    ..model.clone()
                }
            };
            for second in [99_999, 5, 1_800_000_000, 100_000, 100] {
                archive.put_record(&at(second)).await.unwrap();
            }
            for (second, content) in [(1_800_000_000, r#"{"version": 2}"#), (99_999, "{")] {
                for key in [layout::by_name(&at(second)), layout::by_time(&at(second))] {
                    archive.store.put(&key, content.into()).await.unwrap();
                }
            }
            let mut seen = Vec::new();
            for entry in archive.history("ml").collect::<Vec<_>>().await {
                seen.push(match archive.read(&entry.unwrap().key).await {
                    Ok(record) => record.finished_at.as_second().to_string(),
                    Err(Error::Newer { .. }) => "newer".to_owned(),
                    Err(_) => "damaged".to_owned(),
                });
            }
            assert_eq!(seen, ["newer", "100000", "damaged", "100", "5"]);
            assert_eq!(
                archive.runs_of("ml", "train").await.unwrap()[1],
                layout::by_name(&at(100_000))
            );
            assert!(archive.runs_of("m", "train").await.unwrap().is_empty());
        }
    }

    #[test]
    fn an_error_never_has_a_urls_query() {
        assert_eq!(
            without_queries("GET https://a/b?sig=secret failed, why?"),
            "GET https://a/b failed, why?"
        );
    }
}
