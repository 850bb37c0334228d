//! Runs a term whenever this replica may work, and says why when it may not.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use taskaction_cluster::{Connection, ConnectionOptions, Election, Fence, TroubleKind};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    crd_gate::CrdGate,
    metrics::Metrics,
    term::{Extension, Link, Term},
};

const USER_AGENT: &str = concat!("taskaction-operator/", env!("CARGO_PKG_VERSION"));
const GATE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Supervisor {
    config: Config,
    extend: Extension,
    metrics: Arc<Metrics>,
    connection: Connection,
    options: ConnectionOptions,
    gate: CrdGate,
    lease_problem: Mutex<Option<String>>,
    term: Mutex<Weak<Term>>,
}

impl Supervisor {
    pub fn new(config: Config, extend: Extension) -> Self {
        let metrics = Arc::new(Metrics::new());
        let options = ConnectionOptions {
            user_agent: USER_AGENT,
            timeout: config.request_timeout,
            metrics: metrics.requests.clone(),
        };
        let kubeconfig = config.kubeconfig.clone();
        let connection = Connection::new(move || kubeconfig.load(), options.clone());
        let gate = CrdGate::start(connection.client(None), config.watch_timeout);
        Self {
            config,
            extend,
            metrics,
            connection,
            options,
            gate,
            lease_problem: Mutex::default(),
            term: Mutex::default(),
        }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let mut election = None;
        while stop.run_until_cancelled(self.gate_opens()).await.is_some() {
            if self.config.leader_elect && election.is_none() {
                election = Some(self.election().await);
            }
            tokio::select! {
                () = self.lead(election.as_mut(), stop) => {}
                () = self.gate_closes() => {}
            }
        }
        if let Some(election) = &mut election {
            election.release().await;
        }
    }

    async fn lead(&self, election: Option<&mut Election>, stop: &CancellationToken) {
        let Some(election) = election else { return self.work(None, stop).await };
        let acquired = election.acquire(|problem| *self.lease_problem.lock() = problem);
        let Some(fence) = stop.run_until_cancelled(acquired).await else { return };
        tokio::select! {
            () = self.work(Some(fence), stop) => {}
            () = election.hold() => tracing::warn!("lost the lease"),
        }
    }

    async fn work(&self, fence: Option<Fence>, stop: &CancellationToken) {
        tracing::info!("leading");
        let link = Link {
            connection: &self.connection,
            options: &self.options,
            installation: self.gate.installation(),
            fence,
        };
        let Some(term) = stop
            .run_until_cancelled(Term::start(&self.config, link, self.metrics.clone(), self.extend))
            .await
        else {
            return;
        };
        let term = Arc::new(term);
        *self.term.lock() = Arc::downgrade(&term);
        term.run(stop).await;
    }

    async fn election(&self) -> Election {
        let own_namespace = async { self.config.kubeconfig.load().ok()?.namespace().await };
        let namespace = self.config.lease_namespace.clone().or(own_namespace.await);
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let namespace = namespace.as_deref().unwrap_or("default");
        Election::new(self.connection.client(None), namespace, &self.config.lease_name, identity)
    }

    async fn gate_opens(&self) {
        let mut said = None;
        while let Some(problem) = self.gate.problem() {
            if said.as_ref() != Some(&problem) {
                tracing::info!(why = problem, "not ready");
                said = Some(problem);
            }
            sleep(GATE_CHECK_INTERVAL).await;
        }
    }

    async fn gate_closes(&self) {
        while self.gate.problem().is_none() {
            sleep(GATE_CHECK_INTERVAL).await;
        }
        tracing::warn!("pausing all work");
    }

    /// A standby is ready: it can take over.
    pub fn why_not_ready(&self) -> Option<String> {
        let lease =
            || self.lease_problem.lock().as_ref().map(|problem| format!("cannot use the lease: {problem}"));
        self.gate.problem().or_else(lease).or_else(|| match self.term.lock().upgrade() {
            Some(term) => term.why_not_ready(),
            None => (!self.config.leader_elect).then(|| "starting".to_owned()),
        })
    }

    /// Only what a restart could mend: not a cluster that is absent or refuses us.
    pub fn why_unhealthy(&self) -> Option<String> {
        let of_the_term = self.term.lock().upgrade().and_then(|term| term.trouble());
        self.gate
            .trouble()
            .into_iter()
            .chain(of_the_term)
            .find(|trouble| trouble.kind == TroubleKind::Silent)
            .map(|trouble| trouble.message)
    }

    pub fn scrape(&self) -> String {
        let census = self.term.lock().upgrade().map(|term| term.census());
        self.metrics.encode(census.as_ref())
    }
}
