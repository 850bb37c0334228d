//! The keys of an archive. Every later release must read them, so none can change.
//!
//! A time is written as the seconds that are left until the year 2286, so that the newest key is the first of a list.

use std::ops::RangeInclusive;

use object_store::path::Path;
use serde_json::json;
use taskaction_api::{ArrayPart, Timestamp};
use taskaction_record::{Log, Outcome, Record};

const LAST_SECOND: i64 = 9_999_999_999;

fn countdown(time: Timestamp) -> String {
    format!("{:010}", LAST_SECOND - time.as_second().clamp(0, LAST_SECOND))
}

/// `<namespace>/time/8106/54/39/83-failed-<uid>.json`. The digits are split so that no folder is large.
pub fn by_time(record: &Record) -> Path {
    let digits = countdown(record.finished_at);
    let file = format!("{}-{}-{}.json", &digits[8..], record.outcome.name(), record.uid);
    Path::from_iter([
        &record.namespace,
        "time",
        &digits[..4],
        &digits[4..6],
        &digits[6..8],
        &file,
    ])
}

pub(crate) fn times(namespace: &str) -> Path {
    Path::from_iter([namespace, "time"])
}

/// The end and the outcome that a key of [`by_time`] gives.
pub(crate) fn parse_time(key: &Path) -> Option<(Timestamp, Outcome)> {
    let rest = key.as_ref().strip_suffix(".json")?.split_once("/time/")?.1;
    let [digits, outcome, _] = rest.splitn(3, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let second = LAST_SECOND.checked_sub(digits.replace('/', "").parse().ok()?)?;
    Some((
        Timestamp::from_second(second).ok()?,
        serde_json::from_value(json!(outcome)).ok()?,
    ))
}

/// `<namespace>/name/<name>/<countdown of its creation>-<uid>.json`.
pub fn by_name(record: &Record) -> Path {
    runs(&record.namespace, &record.name).join(format!(
        "{}-{}.json",
        countdown(record.created_at),
        record.uid
    ))
}

pub(crate) fn runs(namespace: &str, name: &str) -> Path {
    Path::from_iter([namespace, "name", name])
}

#[derive(Clone, Debug)]
pub struct LogFolder(pub(crate) Path);

impl LogFolder {
    pub fn of_action(namespace: &str, uid: &str) -> Self {
        Self(Path::from_iter([namespace, "logs", uid]))
    }

    /// That of an action or, for the child of an array, its place below the array's.
    pub fn of(namespace: &str, uid: &str, array_uid: Option<&str>, part: Option<&ArrayPart>) -> Self {
        let items = part.and_then(|part| Some(part.indexes.first()?..=part.indexes.last()?));
        match array_uid.zip(items) {
            Some((array_uid, items)) => Self::of_action(namespace, array_uid).of_items(&items),
            None => Self::of_action(namespace, uid),
        }
    }

    /// Below an array's folder: that of the child which runs these items.
    pub(crate) fn of_items(self, items: &RangeInclusive<u32>) -> Self {
        Self(self.0.join(format!("items-{}-{}", items.start(), items.end())))
    }

    pub fn of_pod(&self, workload: &str, pod: &str) -> Self {
        Self(self.0.clone().join(workload).join(pod))
    }

    /// `<workload>/<pod>/<container>.<state>.log`.
    pub(crate) fn log(
        &self,
        workload: &str,
        Log {
            pod,
            container,
            state,
        }: &Log,
    ) -> Path {
        let state = json!(state);
        self.of_pod(workload, pod)
            .0
            .join(format!("{container}.{}.log", state.as_str().unwrap_or_default()))
    }
}

pub(crate) fn parse_items(folder: &Path) -> Option<RangeInclusive<u32>> {
    let (first, last) = folder.filename()?.strip_prefix("items-")?.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// The workload and the log that a key names.
pub(crate) fn parse_log(key: &Path) -> Option<(String, Log)> {
    let [file, pod, workload, ..] = key.as_ref().rsplit('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (container, state) = file.strip_suffix(".log")?.rsplit_once('.')?;
    let log = Log {
        pod: pod.to_owned(),
        container: container.to_owned(),
        state: serde_json::from_value(json!(state)).ok()?,
    };
    Some((workload.to_owned(), log))
}

#[cfg(test)]
mod tests {
    use taskaction_record::LogState;

    use super::*;

    #[test]
    fn the_keys_are_those_of_the_manual() {
        let record: Record = serde_json::from_str(include_str!("../../record/version-1.json")).unwrap();
        assert_eq!(by_time(&record).as_ref(), "ml/time/8106/54/39/83-failed-u1.json");
        assert_eq!(
            parse_time(&by_time(&record)),
            Some((record.finished_at, Outcome::Failed))
        );
        assert_eq!(by_name(&record).as_ref(), "ml/name/train/8106543999-u1.json");
        let log = Log {
            pod: "a.b-0".to_owned(),
            container: "main".to_owned(),
            state: LogState::Cut,
        };
        let key = LogFolder::of_action("ml", "u1").of_items(&(3..=5)).log("w", &log);
        assert_eq!(key.as_ref(), "ml/logs/u1/items-3-5/w/a.b-0/main.cut.log");
        assert_eq!(parse_log(&key), Some(("w".to_owned(), log)));
    }
}
