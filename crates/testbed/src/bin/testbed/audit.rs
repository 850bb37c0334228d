//! Counts requests from the API server's own record of them.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use anyhow::Result;
use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_testbed::cluster::Cluster;

/// The audit log from one moment on.
pub struct Audit(File);

/// A program's requests, but for watches and its lease.
#[derive(Default)]
pub struct Requests {
    /// By verb and resource.
    pub counts: BTreeMap<String, u32>,
    pub last_at: Timestamp,
}

impl Requests {
    pub fn per_task(&self, tasks: u32) -> f64 {
        f64::from(self.counts.values().sum::<u32>()) / f64::from(tasks)
    }
}

impl Audit {
    pub fn from_now(cluster: &Cluster) -> Result<Self> {
        let mut log = File::open(cluster.folder.join("audit.log"))?;
        log.seek(SeekFrom::End(0))?;
        Ok(Self(log))
    }

    pub fn requests(self, user_agent: &str, namespace: Option<&str>) -> Result<Requests> {
        let mut requests = Requests::default();
        for line in BufReader::new(self.0).lines() {
            // The first and the last line may be cut.
            let Ok(entry) = serde_json::from_str::<Value>(&line?) else {
                continue;
            };
            let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let verb = text("/verb");
            let resource = text("/objectRef/resource");
            let in_scope = namespace.is_none_or(|namespace| text("/objectRef/namespace") == namespace);
            if text("/userAgent").starts_with(user_agent)
                && in_scope
                && verb != "watch"
                && resource != "leases"
                && text("/stage") == "ResponseComplete"
            {
                // A list of one object only asks for the resource version.
                let is_for_version = text("/requestURI").split(['?', '&']).any(|it| it == "limit=1");
                let verb = if is_for_version { "version of" } else { verb };
                *requests.counts.entry(format!("{verb} {resource}")).or_default() += 1;
                requests.last_at = text("/stageTimestamp").parse()?;
            }
        }
        Ok(requests)
    }
}
