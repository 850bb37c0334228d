//! Reads PodTemplates. A burst of tasks shares one read, which needs no permission to watch them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodTemplate;
use parking_lot::Mutex;
use taskaction_cluster::{Collection, Key, RawObject};
use taskaction_lifecycle::Fault;
use taskaction_plugin::{LaunchContext, fault};
use tokio::{sync::OnceCell, time::Instant};

/// An edit of a PodTemplate reaches new Pods at most this late.
const LIFETIME: Duration = Duration::from_secs(1);

type Read = Arc<OnceCell<Option<RawObject>>>;

/// By target and key.
#[derive(Default)]
pub struct PodTemplates(Mutex<HashMap<(String, Key), (Instant, Read)>>);

impl PodTemplates {
    pub async fn get(
        &self,
        target: &str,
        key: Key,
        context: &LaunchContext,
    ) -> Result<Option<RawObject>, Fault> {
        let read = {
            let mut reads = self.0.lock();
            reads.retain(|_, (began, _)| began.elapsed() < LIFETIME);
            reads
                .entry((target.to_owned(), key.clone()))
                .or_insert_with(|| (Instant::now(), Read::default()))
                .1
                .clone()
        };
        let templates = Collection::of::<PodTemplate>(context.client.clone());
        read.get_or_try_init(|| templates.get(&key))
            .await
            .cloned()
            .map_err(|error| fault(&error))
    }
}
