//! Takes records and logs to where the administrator wants them, and keeps trying.

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use kube::Client;
use taskaction_api::Key;
use taskaction_archive::Archive;
use taskaction_cluster::{Collection, describe};
use taskaction_record::Record;
use taskaction_targets::Waker;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    ArchiveSettings, SetupError, Webhook,
    logs::{PodLogs, containers},
    traces::{Traces, are_traces_wanted},
    turns::Turns,
};

const SENDS_AT_ONCE: usize = 16;
/// Each copy holds up to the limit on an attempt's logs in memory.
const COPIES_AT_ONCE: usize = 16;
const FOLLOWS_AT_ONCE: usize = 32;
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(15);
/// A failed send keeps its turn for this long, so that a sink that is down gets few requests however many records wait.
const COOL_DOWN: Duration = Duration::from_secs(1);
/// How long a kubelet may be away, or take to send a finished log.
const KUBELET_PATIENCE: Duration = Duration::from_mins(3);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();

/// Counts a failed try at the sink of this name.
pub type OnFailure = Arc<dyn Fn(&'static str) + Send + Sync>;

/// The ways to the clusters.
pub struct Connections {
    pub actions: Collection,
    /// By the name of the target.
    pub targets: BTreeMap<String, Client>,
    pub wake: Waker,
}

pub struct Courier {
    pub(crate) archive: Option<(Archive, usize)>,
    pub(crate) traces: Option<Traces>,
    pub(crate) outage_tolerance: Duration,
    webhooks: Vec<(Webhook, Turns)>,
    /// Absent without a webhook, since it loads every root certificate.
    http: Option<reqwest::Client>,
    reads: Turns,
    writes: Turns,
    copies: Turns,
    follows: Turns,
    on_failure: OnFailure,
}

impl Courier {
    pub fn new(
        webhooks: &[Webhook],
        archive: Option<&ArchiveSettings>,
        outage_tolerance: Duration,
        on_failure: OnFailure,
    ) -> Result<Self, SetupError> {
        // A redirect would turn the POST into a GET, which would then pass for a delivery.
        let http = || {
            reqwest::Client::builder()
                .timeout(WEBHOOK_TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .build()
        };
        let open = |it: &ArchiveSettings| {
            it.url
                .open()
                .map(|archive| (archive, usize::from(it.log_limit_mib.get()) << 20))
        };
        Ok(Self {
            archive: archive.map(open).transpose()?,
            traces: are_traces_wanted()
                .then(|| Traces::start(on_failure.clone()))
                .transpose()?,
            outage_tolerance,
            webhooks: webhooks
                .iter()
                .map(|webhook| (webhook.clone(), Turns::new(SENDS_AT_ONCE)))
                .collect(),
            http: (!webhooks.is_empty()).then(http).transpose()?,
            reads: Turns::new(SENDS_AT_ONCE),
            writes: Turns::new(SENDS_AT_ONCE),
            copies: Turns::new(COPIES_AT_ONCE),
            follows: Turns::new(FOLLOWS_AT_ONCE),
            on_failure,
        })
    }

    pub(crate) fn has_webhook_for(&self, namespace: &str) -> bool {
        self.webhooks.iter().any(|(webhook, _)| webhook.serves(namespace))
    }

    /// `None` if the action is gone, or cannot be decoded.
    pub(crate) async fn read_record(
        &self,
        actions: &Collection,
        key: &Key,
        uid: &str,
    ) -> Option<Arc<Record>> {
        let get = || async { actions.get(key).await.map_err(|error| describe(&error)) };
        let action = self
            .until_it_works("kubernetes", &self.reads, &key.namespace, get)
            .await;
        Record::of(action.filter(|action| action.uid() == uid)?.parse().ok()?).map(Arc::new)
    }

    pub(crate) async fn notify(&self, record: &Record) {
        let Some(http) = &self.http else { return };
        let wanting = self.webhooks.iter().filter(|(webhook, _)| webhook.wants(record));
        join_all(wanting.map(|(webhook, turns)| {
            let send = move || async move {
                webhook
                    .send(http, record)
                    .await
                    .map_err(|error| format!("{}: {error}", webhook.host()))
            };
            self.until_it_works("webhook", turns, &record.namespace, send)
        }))
        .await;
    }

    pub(crate) async fn store_record(&self, record: &Record) {
        if let Some((archive, _)) = &self.archive {
            self.until_it_works("archive", &self.writes, &record.namespace, || {
                archive.put_record(record)
            })
            .await;
        }
    }

    /// `namespace` is the action's.
    pub(crate) async fn copy_logs(&self, namespace: &str, logs: &PodLogs) {
        let Some((archive, _)) = &self.archive else { return };
        let began = Instant::now();
        // Its log may be gone in a moment, so it waits neither behind others nor for the archive.
        let is_urgent = logs.pod.is_deleting || !logs.pod.stopped;
        let (turns, patience) = if is_urgent {
            (&self.follows, self.outage_tolerance)
        } else {
            (&self.copies, KUBELET_PATIENCE)
        };
        let copy = || async {
            let read = logs.read(patience).await;
            if read.iter().any(|log| log.may_improve) && began.elapsed() < KUBELET_PATIENCE {
                // A former leader may have copied it while its kubelet still answered.
                let is_stored = !is_urgent
                    && logs.stored(archive).await.map_err(|it| it.to_string())?.len()
                        >= containers(&logs.pod).count();
                return is_stored
                    .then_some(())
                    .ok_or_else(|| format!("the log of {} cannot be read yet", logs.pod.key));
            }
            if !is_urgent {
                return logs
                    .store(archive, &read)
                    .await
                    .map_err(|error| error.to_string());
            }
            // This may be the only copy.
            let store =
                self.until_it_works("archive", &self.writes, namespace, || logs.store(archive, &read));
            timeout(self.outage_tolerance, store)
                .await
                .map_err(|_| format!("the log of {} is lost", logs.pod.key))
        };
        self.until_it_works("archive", turns, namespace, copy).await;
    }

    async fn until_it_works<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        sink: &'static str,
        turns: &Turns,
        namespace: &str,
        attempt: impl Fn() -> F,
    ) -> T {
        let mut pauses = PAUSES.build();
        loop {
            let once = async {
                // Boxed only when it has its turn, so that a long backlog takes little memory.
                let result = Box::pin(attempt()).await.map_err(|error| error.to_string());
                if let Err(error) = &result {
                    tracing::warn!(sink, error, "cannot deliver, and will try again");
                    (self.on_failure)(sink);
                    sleep(COOL_DOWN).await;
                }
                result
            };
            match turns.run(namespace, once).await {
                Ok(value) => return value,
                Err(_) => sleep(pauses.next().unwrap_or(COOL_DOWN)).await,
            }
        }
    }
}
