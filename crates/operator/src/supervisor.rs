//! Runs a controller whenever this replica may work, and says why when it may not.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use taskaction_cluster::{Election, Fence, WatchErrorKind};
use taskaction_controller::{Controller, Format};
use tokio_util::sync::CancellationToken;

use crate::{crd_check::CrdCheck, reload, wiring::Wiring};

pub struct Supervisor {
    wiring: Wiring,
    crd: CrdCheck,
    lease_problem: Mutex<Option<String>>,
    controller: Mutex<Weak<Controller>>,
}

impl Supervisor {
    pub fn new(wiring: Wiring) -> Self {
        let crd = CrdCheck::start(wiring.connection.client(None), wiring.config.watch_timeout);
        Self {
            wiring,
            crd,
            lease_problem: Mutex::default(),
            controller: Mutex::default(),
        }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let mut election = None;
        while stop.run_until_cancelled(self.cluster_is_usable()).await.is_some() {
            if self.wiring.config.leader_elect && election.is_none() {
                election = Some(self.election());
            }
            tokio::select! {
                () = self.lead(election.as_mut(), stop) => {}
                () = self.crd.wait_for(|problem| problem.is_some()) => tracing::warn!("pausing all work"),
            }
        }
        if let Some(election) = &mut election {
            election.release().await;
        }
    }

    async fn lead(&self, election: Option<&mut Election>, stop: &CancellationToken) {
        let Some(election) = election else {
            return self.work(None, stop).await;
        };
        let acquired = election.acquire(|problem| {
            let earlier = std::mem::replace(&mut *self.lease_problem.lock(), problem.clone());
            if problem.is_some() && problem != earlier {
                tracing::info!(why = problem, "cannot use the lease");
            }
        });
        let Some(fence) = stop.run_until_cancelled(acquired).await else {
            return;
        };
        tokio::select! {
            () = self.work(Some(fence), stop) => {}
            () = election.keep_renewing() => tracing::warn!("lost the lease"),
        }
    }

    async fn work(&self, fence: Option<Fence>, stop: &CancellationToken) {
        tracing::info!("leading");
        let mut config = self
            .wiring
            .config
            .with_changed_flyte_files()
            .ok()
            .flatten()
            .unwrap_or(self.wiring.config.clone());
        loop {
            let starting = self
                .wiring
                .start_controller(&config, self.crd.installation(), fence.clone());
            let Some(controller) = stop.run_until_cancelled(starting).await.map(Arc::new) else {
                return;
            };
            *self.controller.lock() = Arc::downgrade(&controller);
            // A change of settings ends the controller as cleanly as a stop does.
            let ends = stop.child_token();
            let next = async {
                let changed = ends.run_until_cancelled(reload::next_config(&config)).await;
                ends.cancel();
                changed
            };
            let ((), changed) = tokio::join!(controller.run(&ends), next);
            let Some(changed) = changed else { return };
            config = changed;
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

    /// A replica that is waiting for the Lease is ready, since it can take over.
    pub fn why_not_ready(&self) -> Option<String> {
        let lease = || {
            self.lease_problem
                .lock()
                .as_ref()
                .map(|problem| format!("cannot use the lease: {problem}"))
        };
        self.crd
            .problem()
            .or_else(lease)
            .or_else(|| match self.controller() {
                Some(controller) => controller.why_not_ready(),
                None => (!self.wiring.config.leader_elect).then(|| "starting".to_owned()),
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
            .encode(self.controller().map(|it| it.gauges()), format)
    }
}
