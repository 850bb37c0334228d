//! Watches a set of actions until each has ended or is gone, through any outage.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, WatchEvent, WatchParams},
};
use kube_runtime::watcher::{self, Event};
use taskaction_api::TaskAction;
use taskaction_cluster::RawObject;
use tokio::time::{sleep, timeout};

use crate::{
    Error, output,
    session::{Session, decode, has_ended},
};

/// Keeps a list of large actions from filling memory.
const PAGE_SIZE: u32 = 50;
const REPLAY_TIMEOUT: Duration = Duration::from_secs(10);

/// Each new version of `actions`, which are in one namespace and all match the `labels`.
pub fn of(
    session: &Session,
    actions: &[TaskAction],
    labels: Option<String>,
) -> impl Stream<Item = Result<TaskAction, Error>> + use<> {
    let mut config = watcher::Config {
        label_selector: labels,
        ..Default::default()
    }
    .page_size(PAGE_SIZE);
    if let [only] = actions {
        config = config.fields(&format!("metadata.name={}", only.name_any()));
    }
    let namespace = actions
        .iter()
        .find_map(ResourceExt::namespace)
        .unwrap_or_default();
    let resource = ApiResource::erase::<TaskAction>(&());
    let api = Api::<RawObject>::namespaced_with(session.client.clone(), &namespace, &resource);
    let open = actions.iter().filter(|action| !has_ended(action));
    let changes = Changes {
        events: watcher::watcher(api.clone(), config).boxed(),
        api,
        open: open
            .filter_map(|action| Some((action.uid()?, (action.name_any(), action.resource_version()?))))
            .collect(),
        listed: HashSet::new(),
        unlisted: Vec::new(),
    };
    stream::unfold(changes, async |mut changes| {
        Some((changes.next().await?, changes))
    })
}

struct Changes {
    api: Api<RawObject>,
    events: stream::BoxStream<'static, watcher::Result<Event<RawObject>>>,
    /// By UID: the name and the last known version of each action that has not ended.
    open: HashMap<String, (String, String)>,
    /// Those of them that the latest list has shown.
    listed: HashSet<String>,
    /// Those that it has not.
    unlisted: Vec<(String, String)>,
}

impl Changes {
    async fn next(&mut self) -> Option<Result<TaskAction, Error>> {
        loop {
            while let Some((name, version)) = self.unlisted.pop() {
                if let Ok(Some(last)) = timeout(REPLAY_TIMEOUT, self.last_version(&name, &version)).await {
                    return Some(decode(&last));
                }
            }
            if self.open.is_empty() {
                return None;
            }
            let event = self.events.next().await?;
            let is_deleted = matches!(event, Ok(Event::Delete(_)));
            match event {
                Ok(Event::Init) => self.listed.clear(),
                Ok(Event::InitDone) => {
                    let unlisted = self.open.extract_if(|uid, _| !self.listed.contains(uid));
                    self.unlisted = unlisted.map(|(_, known)| known).collect();
                }
                Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object)) => {
                    let Some((_, version)) = self.open.get_mut(object.uid()) else {
                        continue;
                    };
                    object.resource_version().clone_into(version);
                    let action = decode(&object);
                    if is_deleted || action.as_ref().is_ok_and(has_ended) {
                        self.open.remove(object.uid());
                    }
                    self.listed.insert(object.uid().to_owned());
                    return Some(action);
                }
                Err(
                    watcher::Error::InitialListFailed(kube::Error::Api(refusal))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(refusal)),
                ) if refusal.code == 403 => return Some(Err(kube::Error::Api(refusal).into())),
                Err(error) => {
                    output::note(&format!("cannot follow the actions, and will try again: {error}"));
                    sleep(Duration::from_secs(3)).await;
                }
            }
        }
    }

    /// An action with a short TTL can end and be deleted before our list. The server still has its recent changes.
    async fn last_version(&self, name: &str, since: &str) -> Option<RawObject> {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let mut events = self.api.watch(&params, since).await.ok()?.boxed();
        loop {
            match events.next().await?.ok()? {
                WatchEvent::Deleted(last) => return Some(last),
                WatchEvent::Error(_) => return None,
                _ => {}
            }
        }
    }
}
