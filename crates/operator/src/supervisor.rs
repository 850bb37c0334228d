//! Has the controller serve whenever this replica may work, and says why when it may not.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use taskaction_cluster::{Election, WatchErrorKind};
use taskaction_controller::{Controller, Format};
use tokio_util::sync::CancellationToken;

use crate::{
    crd_check::CrdCheck,
    reload,
    wiring::{Reloadable, Wiring},
};

pub struct Supervisor {
    wiring: Wiring,
    crd: CrdCheck,
    controller: Mutex<Weak<Controller>>,
}

impl Supervisor {
    pub fn new(wiring: Wiring) -> Self {
        let crd = CrdCheck::start(wiring.connection.client(None), wiring.config.watch_timeout);
        Self {
            wiring,
            crd,
            controller: Mutex::default(),
        }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let mut election = None;
        while stop.run_until_cancelled(self.cluster_is_usable()).await.is_some() {
            if self.wiring.config.leader_elect && election.is_none() {
                election = Some(self.election());
            }
            self.run_in_this_installation(election.as_mut(), stop).await;
        }
        if let Some(election) = &mut election {
            election.release().await;
        }
    }

    /// Keeps one controller until `stop`, or until the CRD has been replaced, which changes the labels that it watches.
    async fn run_in_this_installation(&self, mut election: Option<&mut Election>, stop: &CancellationToken) {
        let installation = self.crd.installation();
        let fence = election.as_deref().map(Election::fence);
        let starting = self.wiring.start_controller(installation.clone(), fence);
        let Some((controller, mut reloadable)) = stop.run_until_cancelled(starting).await else {
            return;
        };
        let controller = Arc::new(controller);
        *self.controller.lock() = Arc::downgrade(&controller);
        while self.crd.installation() == installation {
            tokio::select! {
                () = controller.serve(election.as_deref_mut(), stop) => {}
                () = keep_reloading(&controller, &mut reloadable) => {}
                () = self.crd.wait_for(|problem| problem.is_some()) => tracing::warn!("pausing all work"),
            }
            if stop.is_cancelled() {
                // Freeing large caches takes a while, and the standby need not wait for that.
                if let Some(election) = election {
                    election.release().await;
                }
                return;
            }
            controller.reset_handlers(reloadable.fresh_handlers());
            if stop
                .run_until_cancelled(controller.stand_by_until(self.cluster_is_usable()))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    fn election(&self) -> Election {
        let config = &self.wiring.config;
        let own_namespace = || config.kubeconfig.load().ok()?.namespace();
        let namespace = config.lease_namespace.clone().or_else(own_namespace);
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Election::new(
            self.wiring.connection.client(None),
            namespace.as_deref().unwrap_or("default"),
            &config.lease_name,
            identity,
        )
    }

    async fn cluster_is_usable(&self) {
        let mut logged = None;
        let is_usable = |problem: Option<String>| {
            if problem.is_some() && problem != logged {
                tracing::info!(why = problem, "not ready");
            }
            logged = problem;
            logged.is_none()
        };
        self.crd.wait_for(is_usable).await;
    }

    pub fn client(&self) -> kube::Client {
        self.wiring.connection.client(None)
    }

    fn controller(&self) -> Option<Arc<Controller>> {
        self.controller.lock().upgrade()
    }

    pub fn why_not_ready(&self) -> Option<String> {
        self.crd.problem().or_else(|| match self.controller() {
            Some(controller) => controller.why_not_ready(),
            None => Some("starting".to_owned()),
        })
    }

    /// Reports only what a restart could mend. A cluster that is absent or refuses us is not among that.
    pub fn why_unhealthy(&self) -> Option<String> {
        let errors = [
            self.crd.watch_error(),
            self.controller().and_then(|controller| controller.watch_error()),
        ];
        errors
            .into_iter()
            .flatten()
            .find(|error| error.kind == WatchErrorKind::Silent)
            .map(|error| error.message)
    }

    pub fn scrape(&self, format: Format) -> String {
        self.wiring
            .metrics
            .encode(self.controller().and_then(|it| it.gauges()), format)
    }
}

async fn keep_reloading(controller: &Controller, reloadable: &mut Reloadable) {
    loop {
        reloadable.config = reload::next_config(&reloadable.config).await;
        controller.replace_handlers(reloadable.handlers()).await;
    }
}
