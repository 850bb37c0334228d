//! Watches a set of actions until each has ended or is gone, through any outage.

use std::{collections::HashSet, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{Api, ResourceExt, api::ApiResource};
use kube_runtime::watcher::{self, Event};
use taskaction_api::TaskAction;
use taskaction_cluster::RawObject;
use tokio::time::sleep;

use crate::{
    Error, output,
    session::{Session, decode, has_ended},
};

/// Keeps a list of large actions from filling memory.
const PAGE_SIZE: u32 = 50;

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
    let open = actions
        .iter()
        .filter(|action| !has_ended(action))
        .filter_map(ResourceExt::uid)
        .collect();
    let changes = Changes {
        events: watcher::watcher(api, config).boxed(),
        open,
        listed: HashSet::new(),
    };
    stream::unfold(changes, async |mut changes| {
        Some((changes.next().await?, changes))
    })
}

struct Changes {
    events: stream::BoxStream<'static, watcher::Result<Event<RawObject>>>,
    /// The UIDs of the actions that have not ended.
    open: HashSet<String>,
    /// Those of them that the latest list has shown.
    listed: HashSet<String>,
}

impl Changes {
    async fn next(&mut self) -> Option<Result<TaskAction, Error>> {
        while !self.open.is_empty() {
            let event = self.events.next().await?;
            let is_deleted = matches!(event, Ok(Event::Delete(_)));
            match event {
                Ok(Event::Init) => self.listed.clear(),
                Ok(Event::InitDone) => self.open.retain(|uid| self.listed.contains(uid)),
                Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object))
                    if self.open.contains(object.uid()) =>
                {
                    let action = decode(&object);
                    if is_deleted || action.as_ref().is_ok_and(has_ended) {
                        self.open.remove(object.uid());
                    }
                    self.listed.insert(object.uid().to_owned());
                    return Some(action);
                }
                Ok(_) => {}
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
        None
    }
}
