//! Connects to each target. One whose credentials are missing is connected all the same: its
//! requests say why they fail, until the credentials are there.

mod secret;

use std::{sync::Arc, time::Duration};

use taskaction_cluster::{Connection, ConnectionOptions};
use taskaction_plugins::{Common, Site};
use tokio::time::{sleep, timeout};

use self::secret::WatchedSecret;
use crate::config::{Access, Targets};

/// So that no action passes over a target whose Secret is only a moment away.
const TIME_TO_READ_SECRETS: Duration = Duration::from_secs(5);

pub async fn connect(
    targets: &Targets,
    own: &Connection,
    options: &ConnectionOptions,
    common: &Common,
) -> Vec<Arc<Site>> {
    let (mut connections, mut secrets) = (Vec::new(), Vec::new());
    for (_, access) in &targets.all {
        connections.push(match access.clone() {
            Access::OwnCluster => own.clone(),
            Access::Kubeconfig(kubeconfig) => Connection::new(move || kubeconfig.load(), options.clone()),
            Access::Secret(source) => {
                let secret =
                    Arc::new(WatchedSecret::start(own.client(common.fence.clone()), &common.scope, source));
                secrets.push(secret.clone());
                Connection::new(move || secret.credentials(), options.clone())
            }
        });
    }
    let all_read = async {
        while !secrets.iter().all(|secret| secret.is_settled()) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = timeout(TIME_TO_READ_SECRETS, all_read).await;
    let sites = targets.all.iter().zip(connections);
    sites
        .map(|((target, _), connection)| Arc::new(Site::start(target.clone(), connection, common.clone())))
        .collect()
}
