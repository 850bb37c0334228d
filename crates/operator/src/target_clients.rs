//! Builds a client for each target. A target whose credentials are missing gets one too: its requests
//! fail with the reason until the credentials appear.

mod secret;

use std::{sync::Arc, time::Duration};

use taskaction_cluster::{Connection, ConnectionOptions};
use taskaction_settings::Access;
use taskaction_targets::{Shared, TargetClient};
use tokio::time::timeout;

use self::secret::WatchedSecret;
use taskaction_settings::Config;

/// Start-up waits this long for the Secrets. Otherwise the first actions would skip those targets.
const TIME_TO_READ_SECRETS: Duration = Duration::from_secs(5);

pub async fn connect(
    config: &Config,
    own: &Connection,
    options: &ConnectionOptions,
    shared: &Shared,
) -> Vec<Arc<TargetClient>> {
    let mut connections = Vec::new();
    let mut secrets = Vec::new();
    for target in config.targets.all() {
        connections.push(match config.access.get(&target.name).cloned() {
            None => own.clone(),
            Some(Access::Kubeconfig(kubeconfig)) => {
                Connection::new(move || kubeconfig.load(), options.clone())
            }
            Some(Access::Secret(source)) => {
                let secret = Arc::new(WatchedSecret::start(
                    own.client(shared.fence.clone()),
                    &shared.scope,
                    source,
                ));
                secrets.push(secret.clone());
                Connection::new(move || secret.credentials(), options.clone())
            }
        });
    }
    let all_read = async {
        for secret in secrets {
            secret.synced().await;
        }
    };
    let _ = timeout(TIME_TO_READ_SECRETS, all_read).await;
    let targets = config.targets.all().iter().zip(connections);
    targets
        .map(|(target, connection)| {
            Arc::new(TargetClient::start(target.clone(), &connection, shared.clone()))
        })
        .collect()
}
