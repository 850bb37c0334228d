//! Finds records and logs, at a cost that does not grow with the archive.

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{ObjectStoreExt, path::Path};
use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_record::{Outcome, Record, VERSION};

use crate::{
    Archive, Error,
    layout::{self, LogFolder},
};

/// An action is at most 1.5 MiB, and its record smaller.
const LARGEST_RECORD: u64 = 4 << 20;

/// Those before the newest matter only if it cannot be read.
const MOST_RUNS: usize = 20;

/// A record, as far as its key tells.
pub struct Entry {
    pub key: Path,
    pub finished_at: Timestamp,
    pub outcome: Outcome,
}

impl Archive {
    /// The records of a namespace, newest first.
    pub fn history(&self, namespace: &str) -> BoxStream<'_, Result<Entry, Error>> {
        let entry = |key: Path| {
            layout::parse_time(&key).map(|(finished_at, outcome)| Entry {
                key,
                finished_at,
                outcome,
            })
        };
        self.keys_in_order(layout::times(namespace))
            .try_filter_map(move |key| std::future::ready(Ok(entry(key))))
            .boxed()
    }

    /// The keys of the records of the actions that have had this name, newest first.
    pub async fn runs_of(&self, namespace: &str, name: &str) -> Result<Vec<Path>, Error> {
        self.keys_in_order(layout::runs(namespace, name))
            .take(MOST_RUNS)
            .try_collect()
            .await
    }

    pub async fn read(&self, key: &Path) -> Result<Record, Error> {
        let damaged = |problem: String| Error::Damaged {
            key: key.clone(),
            problem,
        };
        let object = self.store.get(key).await?;
        if object.meta.size > LARGEST_RECORD {
            return Err(damaged(format!("it has {} bytes", object.meta.size)));
        }
        let json: Value =
            serde_json::from_slice(&object.bytes().await?).map_err(|error| damaged(error.to_string()))?;
        match json["version"].as_u64() {
            Some(version) if version > VERSION.into() => Err(Error::Newer {
                key: key.clone(),
                version,
            }),
            _ => serde_json::from_value(json).map_err(|error| damaged(error.to_string())),
        }
    }

    pub async fn read_log(&self, key: &Path) -> Result<Bytes, Error> {
        Ok(self.store.get(key).await?.bytes().await?)
    }

    /// The folders of an array's children that may have run this item.
    pub async fn folders_with_item(&self, array: &LogFolder, index: u32) -> Result<Vec<LogFolder>, Error> {
        let alone = array.clone().of_items(&(index..=index));
        if !self.logs(&alone).await?.is_empty() {
            return Ok(vec![alone]);
        }
        let mut all = self
            .store
            .list_with_delimiter(Some(&array.0))
            .await?
            .common_prefixes;
        all.retain(|folder| layout::parse_items(folder).is_some_and(|items| items.contains(&index)));
        Ok(all.into_iter().map(LogFolder).collect())
    }

    fn keys_in_order(&self, prefix: Path) -> BoxStream<'_, Result<Path, Error>> {
        if !self.is_a_folder {
            return self
                .store
                .list(Some(&prefix))
                .map_ok(|object| object.location)
                .err_into()
                .boxed();
        }
        let walk = async move {
            let mut found = self.store.list_with_delimiter(Some(&prefix)).await?;
            found.common_prefixes.sort();
            found
                .objects
                .sort_by(|left, right| left.location.cmp(&right.location));
            let files = stream::iter(found.objects).map(|object| Ok(object.location));
            Ok::<_, Error>(
                files
                    .chain(stream::iter(found.common_prefixes).flat_map(|folder| self.keys_in_order(folder))),
            )
        };
        stream::once(walk).try_flatten().boxed()
    }
}
