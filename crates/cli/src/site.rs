//! The cluster in which a target's Pods are, as this user reaches it.

use std::collections::BTreeMap;

use kube::Client;
use taskaction_cluster::{
    Connection, ConnectionOptions, Credentials, Kubeconfig, KubeconfigError, RequestMetrics, ResponseTime,
};

/// One context of the user's kubeconfig.
#[derive(Clone)]
pub struct Site {
    pub connection: Connection,
    /// It contacts nothing until a request is made, and then fails with the reason if it cannot.
    pub client: Client,
    /// The context's own namespace.
    pub namespace: Option<String>,
    /// The flags with which kubectl reaches it. `None` if the kubeconfig was given as content.
    pub kubectl_flags: Option<Vec<String>>,
    /// For its variable `KUBECONFIG`, since its flag takes no list of paths.
    pub kubeconfig_paths: Option<String>,
}

pub struct Sites {
    pub own: Site,
    source: Option<String>,
    impersonate: Option<String>,
    contexts: BTreeMap<String, String>,
}

impl Sites {
    /// `contexts` is by target.
    pub fn new(
        kubeconfig: &Kubeconfig,
        impersonate: Option<String>,
        contexts: BTreeMap<String, String>,
    ) -> Self {
        Self {
            own: Site::new(
                kubeconfig,
                kubeconfig.load_as_kubectl_does(),
                impersonate.as_ref(),
            ),
            source: kubeconfig.source.clone(),
            impersonate,
            contexts,
        }
    }

    /// `None` if the user has no context for it.
    pub fn of_target(&self, target: &str) -> Option<Site> {
        let given = self.contexts.get(target);
        let context = Some(given.map_or(target, String::as_str).to_owned());
        let kubeconfig = Kubeconfig {
            source: self.source.clone(),
            context,
        };
        let credentials = kubeconfig.load_as_kubectl_does();
        (given.is_some() || credentials.is_ok())
            .then(|| Site::new(&kubeconfig, credentials, self.impersonate.as_ref()))
    }
}

impl Site {
    fn new(
        kubeconfig: &Kubeconfig,
        credentials: Result<Credentials, KubeconfigError>,
        user: Option<&String>,
    ) -> Self {
        let credentials = credentials.map(|it| it.impersonating(user.cloned()));
        let namespace = credentials.as_ref().ok().and_then(Credentials::namespace);
        let options = ConnectionOptions {
            // It is also the field manager. Flux undoes the edits of any whose name begins with "kubectl".
            user_agent: concat!("taskaction-cli/", env!("CARGO_PKG_VERSION")),
            timeout: std::time::Duration::from_secs(35),
            // Some commands take a whole list at once.
            response_limit: 1 << 30,
            metrics: RequestMetrics::default(),
            response_time: ResponseTime::default(),
        };
        let connection = Connection::new(move || credentials.clone(), options);
        let is_a_path = kubeconfig
            .source
            .as_deref()
            .is_none_or(|source| Kubeconfig::printable_source(source) == source);
        let flags = [("context", kubeconfig.context.as_ref()), ("as", user)];
        let flags = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        Self {
            client: connection.client(None),
            connection,
            namespace,
            kubeconfig_paths: kubeconfig.source.clone().filter(|_| is_a_path),
            kubectl_flags: is_a_path.then(|| flags.collect()),
        }
    }
}
