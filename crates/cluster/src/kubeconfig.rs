//! Finds a cluster's address and credentials. It never falls back to some other cluster.

use std::{
    env, fmt, fs, io,
    path::{Path, PathBuf},
};

use kube::config::{self, Config, KubeConfigOptions};

/// Where to look. The default is `$KUBECONFIG`, else the Pod's service account, else `~/.kube/config`.
#[derive(Clone, Default)]
pub struct Kubeconfig {
    /// A path, a list of paths as in `$KUBECONFIG`, or the content itself.
    pub source: Option<String>,
    pub context: Option<String>,
}

/// No message quotes a kubeconfig, since any line of it may be a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigError {
    #[error("no such file: {0}")]
    NoSuchFile(String),
    #[error("empty kubeconfig: {0}")]
    Empty(String),
    #[error("cannot read {origin}: {why}")]
    Unreadable { origin: String, why: String },
    #[error("not a kubeconfig: {origin}: {why}")]
    Malformed { origin: String, why: String },
    #[error("no such context in {origin}: {wanted}; it has [{available}]")]
    NoSuchContext { origin: String, wanted: String, available: String },
    #[error("cannot use {origin}: {why}")]
    Unusable { origin: String, why: String },
}

/// A loaded kubeconfig with its context chosen, or the Pod's service account.
#[derive(Clone)]
pub struct Credentials {
    origin: String,
    /// `None` for the service account.
    file: Option<config::Kubeconfig>,
    impersonate: Option<String>,
}

impl Kubeconfig {
    pub fn load(&self) -> Result<Credentials, KubeconfigError> {
        let context = self.context.as_deref();
        match self.source.clone().or_else(|| env::var("KUBECONFIG").ok().filter(|value| !value.is_empty())) {
            Some(content) if is_inline(&content) => {
                Credentials::parse("the inline kubeconfig", &content, context)
            }
            Some(paths) => Credentials::merge(&env::split_paths(&paths).collect::<Vec<_>>(), context),
            None if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Ok(Credentials {
                    origin: "the Pod's service account".to_owned(),
                    file: None,
                    impersonate: None,
                })
            }
            None => Credentials::merge(&[env::home_dir().unwrap_or_default().join(".kube/config")], context),
        }
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubeconfig").field("context", &self.context).finish_non_exhaustive()
    }
}

impl Credentials {
    /// `origin` names the content in errors.
    pub fn parse(origin: &str, content: &str, context: Option<&str>) -> Result<Self, KubeconfigError> {
        let file = validated(origin, config::Kubeconfig::from_yaml(content))?;
        Self::choose(
            origin.to_owned(),
            file.ok_or_else(|| KubeconfigError::Empty(origin.to_owned()))?,
            context,
        )
    }

    /// As kubectl does: missing and empty files are skipped, and the first to set a value wins.
    fn merge(paths: &[PathBuf], context: Option<&str>) -> Result<Self, KubeconfigError> {
        let paths: Vec<_> = paths.iter().filter(|path| !path.as_os_str().is_empty()).collect();
        let origin = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        let mut merged = None::<config::Kubeconfig>;
        for path in &paths {
            if let Some(file) = read(path)? {
                merged = validated(&origin, merged.unwrap_or_default().merge(file))?;
            }
        }
        match merged {
            Some(file) => Self::choose(origin, file, context),
            None if paths.is_empty() => Err(KubeconfigError::Empty("no path was given".to_owned())),
            None if paths.iter().any(|path| path.exists()) => Err(KubeconfigError::Empty(origin)),
            None => Err(KubeconfigError::NoSuchFile(origin)),
        }
    }

    fn choose(
        origin: String,
        mut file: config::Kubeconfig,
        context: Option<&str>,
    ) -> Result<Self, KubeconfigError> {
        let wanted = context.map(str::to_owned).or(file.current_context.take());
        let names: Vec<_> = file.contexts.iter().map(|context| context.name.as_str()).collect();
        if wanted.as_deref().is_none_or(|wanted| !names.contains(&wanted)) {
            let wanted = wanted.map_or("none is current".to_owned(), |name| format!("\"{name}\""));
            return Err(KubeconfigError::NoSuchContext { origin, wanted, available: names.join(", ") });
        }
        file.current_context = wanted;
        Ok(Self { origin, file: Some(file), impersonate: None })
    }

    /// Refuses a kubeconfig that would have us run a program or read a file of our own.
    pub fn self_contained(self) -> Result<Self, KubeconfigError> {
        let users =
            self.file.iter().flat_map(|file| &file.auth_infos).filter_map(|user| user.auth_info.as_ref());
        let clusters = self.file.iter().flat_map(|file| &file.clusters).filter_map(|it| it.cluster.as_ref());
        let uses = users.flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
        let used = uses
            .chain(clusters.map(|it| ("certificate-authority", it.certificate_authority.is_some())))
            .find(|(_, is_used)| *is_used);
        if let Some((field, _)) = used {
            let why = format!("it has `{field}`, which needs the target's allowExecAndFiles: true");
            return Err(KubeconfigError::Unusable { origin: self.origin.clone(), why });
        }

        Ok(self)
    }

    pub fn impersonating(self, user: Option<String>) -> Self {
        Self { impersonate: user, ..self }
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        serde_json::to_value(&self.file).ok() == serde_json::to_value(&other.file).ok()
    }

    /// The context's namespace, or the Pod's.
    pub async fn namespace(&self) -> Option<String> {
        Some(self.to_config().await.ok()?.default_namespace)
    }

    pub(crate) async fn to_config(&self) -> Result<Config, KubeconfigError> {
        let unusable = |why: String| KubeconfigError::Unusable { origin: self.origin.clone(), why };
        let mut config = match self.file.clone() {
            Some(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(|error| unusable(error.to_string())),
            None => Config::incluster().map_err(|error| unusable(error.to_string())),
        }?;
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        Ok(config)
    }
}

/// Whether `source` is the content of a kubeconfig rather than a list of paths. When in doubt it is
/// content, because an error quotes a path and content may hold a credential.
fn is_inline(source: &str) -> bool {
    source.contains(['\n', '{'])
        || source.contains(": ")
        || source.split(':').any(|path| path.len() > 255 && !path.starts_with('/'))
}

fn read(path: &Path) -> Result<Option<config::Kubeconfig>, KubeconfigError> {
    let origin = path.display().to_string();
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        _ => validated(&origin, config::Kubeconfig::read_from(path)),
    }
}

/// `None` for a kubeconfig with nothing in it.
fn validated(
    origin: &str,
    parsed: Result<config::Kubeconfig, config::KubeconfigError>,
) -> Result<Option<config::Kubeconfig>, KubeconfigError> {
    let malformed = |why: String| KubeconfigError::Malformed { origin: origin.to_owned(), why };
    let mut file = parsed.map_err(|error| match error {
        config::KubeconfigError::ReadConfig(why, _) if why.kind() != io::ErrorKind::InvalidData => {
            KubeconfigError::Unreadable { origin: origin.to_owned(), why: why.to_string() }
        }
        config::KubeconfigError::Parse(why) => {
            malformed(format!("cannot parse line {}", why.location().map_or(1, |at| at.line())))
        }
        other => malformed(other.to_string()),
    })?;
    file.current_context.take_if(|name| name.is_empty());
    let is_bare = file.clusters.is_empty() && file.contexts.is_empty() && file.auth_infos.is_empty();
    if file.kind.as_deref().is_some_and(|kind| kind != "Config") || (is_bare && !file.other.is_empty()) {
        return Err(malformed("it has no clusters, users or contexts".to_owned()));
    }
    Ok((!is_bare || file.current_context.is_some()).then_some(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(name: &str) -> String {
        format!(
            "clusters: [{{name: {name}, cluster: {{server: 'https://{name}.invalid'}}}}]\n\
             users: [{{name: {name}, user: {{token: hunter2}}}}]\n\
             contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}}}}}]\n\
             current-context: {name}\n"
        )
    }

    async fn server(source: &str, context: Option<&str>) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [
            ("east", cluster("east")),
            ("west", cluster("west")),
            ("blank", "# nothing\n".to_owned()),
            ("pod", "kind: Pod\nspec: {}\n".to_owned()),
            ("broken", "users:\n- user: {token: hunter2}}\n".to_owned()),
        ] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let prefix = format!("{}/", folder.path().display());
        let kubeconfig =
            Kubeconfig { source: Some(source.replace('@', &prefix)), context: context.map(str::to_owned) };
        match kubeconfig.load() {
            Ok(credentials) => credentials.to_config().await.unwrap().cluster_url.to_string(),
            Err(error) => error.to_string().replace(&prefix, "@"),
        }
    }

    #[test]
    fn a_kubeconfig_from_elsewhere_may_not_reach_into_this_machine() {
        let check = |text: &str| {
            Credentials::parse("it", text, None)
                .unwrap()
                .self_contained()
                .map(drop)
                .map_err(|error| error.to_string())
        };
        assert_eq!(check(&cluster("a")), Ok(()));
        for field in [
            "exec: {command: id}",
            "auth-provider: {name: gcp}",
            "tokenFile: /a",
            "client-key: /a",
            "client-certificate: /a",
        ] {
            let error = check(&cluster("a").replace("token: hunter2", field)).unwrap_err();
            assert!(error.contains(field.split(':').next().unwrap()), "{error}");
        }
        assert!(check(&cluster("a").replace("server:", "certificate-authority: /a, server:")).is_err());
    }

    #[tokio::test]
    async fn finds_the_cluster_or_says_what_is_wrong() {
        for (source, context, expected) in [
            ("@east", None, "https://east.invalid/"),
            ("@absent::@blank:@west:@east", None, "https://west.invalid/"),
            ("@west:@east", Some("east"), "https://east.invalid/"),
            (&cluster("inline"), None, "https://inline.invalid/"),
            ("@absent:@gone", None, "no such file: @absent, @gone"),
            ("@absent:@blank", None, "empty kubeconfig: @absent, @blank"),
            ("", None, "empty kubeconfig: no path was given"),
            ("@pod", None, "not a kubeconfig: @pod: it has no clusters, users or contexts"),
            ("@east:@broken", None, "not a kubeconfig: @broken: cannot parse line 2"),
            (&"hunter2".repeat(99), None, "not a kubeconfig: the inline kubeconfig: cannot parse line 1"),
            ("@east", Some("prod"), "no such context in @east: \"prod\"; it has [east]"),
        ] {
            assert_eq!(server(source, context).await, expected);
        }
    }
}
