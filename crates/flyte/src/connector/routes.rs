//! Which connector takes which task, by Flyte's config and by what each connector says of itself.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use taskaction_lifecycle::{Cause, Fault};
use tokio::{sync::watch, time::sleep};

use super::client::Endpoint;
use crate::{
    Settings,
    messages::connector::Category,
    settings::{Connectors, Deployment},
    task::FlyteTask,
};

pub struct Routes {
    settings: Arc<Settings>,
    /// By address.
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    /// By address: the last listing that worked. One that fails changes nothing.
    listings: Mutex<Listings>,
}

type Listings = BTreeMap<String, Vec<Category>>;

impl Routes {
    pub fn new(settings: Arc<Settings>) -> Self {
        let config = &settings.files.plugins.connectors;
        let named = config
            .connectors
            .values()
            .chain(config.connector_apps.values())
            .map(|it| (it, false));
        let deployments = named
            .chain([(&config.default_connector, true)])
            .filter(|(it, _)| !it.endpoint.is_empty());
        let connect = |(it, is_default): (&Deployment, bool)| {
            (
                it.endpoint.clone(),
                Arc::new(Endpoint::new(
                    it.clone(),
                    it.insecure.unwrap_or(is_default),
                    config.poll_limits(),
                )),
            )
        };
        Self {
            endpoints: deployments.map(connect).collect(),
            listings: Mutex::default(),
            settings,
        }
    }

    pub async fn keep_discovering(self: Arc<Self>, has_discovered: watch::Sender<bool>) {
        let list = async |endpoint: &Endpoint| match endpoint.categories().await {
            Ok(categories) => drop(
                self.listings
                    .lock()
                    .insert(endpoint.address().to_owned(), categories),
            ),
            Err(fault) => tracing::debug!(error = fault.message, "cannot list a connector's task types"),
        };
        loop {
            let mut round = Vec::new();
            for endpoint in self.endpoints.values() {
                round.push(list(endpoint));
            }
            join_all(round).await;
            has_discovered.send_replace(true);
            if self.endpoints.is_empty() {
                return;
            }
            sleep(self.settings.files.plugins.connectors.discovery_interval()).await;
        }
    }

    pub fn at(&self, address: &str) -> Option<Arc<Endpoint>> {
        self.endpoints.get(address).cloned()
    }

    /// Whether a connector has said that it takes this task.
    pub fn is_listed(&self, task: &FlyteTask) -> bool {
        self.listings
            .lock()
            .values()
            .flatten()
            .any(|category| *category == category_of(task))
    }

    pub fn endpoint_for(&self, task: &FlyteTask) -> Result<Arc<Endpoint>, Fault> {
        let config = &self.settings.files.plugins.connectors;
        let listings = self.listings.lock();
        let id = task.template.id.clone().unwrap_or_default();
        let chosen = choose(config, &listings, &category_of(task), (&id.project, &id.domain));
        if let Some(silent) = self
            .endpoints
            .keys()
            .find(|address| chosen.is_none() && !listings.contains_key(*address))
        {
            return Err(Fault::system(
                Cause::Connector,
                format!("the connector {silent} has not said which task types it takes"),
            ));
        }
        self.at(&chosen.unwrap_or(&config.default_connector).endpoint)
            .ok_or_else(|| no_connector(task))
    }
}

pub fn no_connector(task: &FlyteTask) -> Fault {
    let message = format!(
        "no connector takes the task type \"{}\": add one under plugins.connector-service in Flyte's config",
        task.task_type
    );
    Fault::plugin_not_found(message)
}

pub(super) fn category_of(task: &FlyteTask) -> Category {
    Category {
        name: task.template.r#type.clone(),
        version: task.template.task_type_version,
    }
}

/// The one that is most particular to the task's project and domain. Among equals, an app goes before
/// `connectorForTaskTypes`, that before any other that lists the type, and the default last.
fn choose<'a>(
    config: &'a Connectors,
    listings: &Listings,
    category: &Category,
    (project, domain): (&str, &str),
) -> Option<&'a Deployment> {
    let lists_it = |it: &&Deployment| {
        listings
            .get(&it.endpoint)
            .is_some_and(|listed| listed.contains(category))
    };
    let assigned = config
        .connector_for_task_types
        .get(&category.name)
        .and_then(|name| config.connectors.get(name));
    let default = Some(&config.default_connector)
        .filter(|it| lists_it(it) || config.supported_task_types.contains(&category.name));
    let weakest_first = (default.into_iter())
        .chain(config.connectors.values().filter(lists_it))
        .chain(assigned)
        .chain(config.connector_apps.values().filter(lists_it));
    let serving = weakest_first.filter(|it| {
        ["", project].contains(&it.project.as_str()) && ["", domain].contains(&it.domain.as_str())
    });
    serving.max_by_key(|it| (!it.project.is_empty(), !it.domain.is_empty()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_particular_connector_is_chosen() {
        let config: Connectors = serde_json::from_value(json!({
            "defaultConnector": {"endpoint": "default"},
            "connectors": {"a": {"endpoint": "any"}, "b": {"endpoint": "ml", "project": "ml"}, "c": {"endpoint": "assigned"}},
            "connectorApps": {"d": {"endpoint": "app"}},
            "connectorForTaskTypes": {"report": "c", "export": "c"},
            "supportedTaskTypes": ["legacy"],
        }))
        .unwrap();
        let category = |name: &str, version| Category {
            name: name.to_owned(),
            version,
        };
        let listing = |(address, types): (&str, &[&str])| {
            (
                address.to_owned(),
                types.iter().map(|name| category(name, 0)).collect(),
            )
        };
        let listings = [
            ("default", &["query"][..]),
            ("any", &["query", "report"]),
            ("ml", &["query"]),
            ("app", &["export"]),
        ]
        .map(listing)
        .into();
        for (name, version, project, expected) in [
            ("query", 0, "shop", Some("any")),
            ("query", 0, "ml", Some("ml")),
            ("query", 1, "ml", None),
            ("report", 0, "ml", Some("assigned")),
            ("export", 0, "ml", Some("app")),
            ("legacy", 0, "ml", Some("default")),
        ] {
            let chosen = choose(&config, &listings, &category(name, version), (project, "dev"));
            assert_eq!(
                chosen.map(|it| it.endpoint.as_str()),
                expected,
                "{name} {version} {project}"
            );
        }
    }
}
