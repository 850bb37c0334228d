//! Finds a cluster's address and credentials. It never falls back to some other cluster.

mod credentials;
mod file;

use std::{env, path::PathBuf};

pub use self::credentials::Credentials;
pub(crate) use self::credentials::Endpoint;

/// Where to look. The default is `$KUBECONFIG`, else the Pod's service account, else `~/.kube/config`.
/// It has no `Debug`, since its source may be a credential.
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
    NoSuchContext {
        origin: String,
        wanted: String,
        available: String,
    },
    #[error("cannot use {origin}: {why}")]
    Unusable { origin: String, why: String },
}

impl Kubeconfig {
    pub fn load(&self) -> Result<Credentials, KubeconfigError> {
        let context = self.context.as_deref();
        match self
            .source
            .clone()
            .or_else(|| env::var("KUBECONFIG").ok().filter(|value| !value.is_empty()))
        {
            Some(content) if is_inline(&content) => {
                Credentials::parse("the inline kubeconfig", &content, context)
            }
            Some(paths) => Credentials::merge(&env::split_paths(&paths).collect::<Vec<_>>(), context),
            None if context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                Ok(Credentials::service_account())
            }
            None => Credentials::merge(&[home_file()], context),
        }
    }

    /// Like [`Self::load`], except that inside a Pod `~/.kube/config` comes before the service account.
    pub fn load_as_kubectl_does(&self) -> Result<Credentials, KubeconfigError> {
        if self.source.is_some() || env::var_os("KUBECONFIG").is_some_and(|value| !value.is_empty()) {
            return self.load();
        }
        match Credentials::merge(&[home_file()], self.context.as_deref()) {
            Err(KubeconfigError::NoSuchFile(_) | KubeconfigError::Empty(_)) => self.load(),
            from_the_file => from_the_file,
        }
    }

    /// The source, unless it is the content of a kubeconfig, which may hold a credential.
    pub fn printable_source(source: &str) -> &str {
        if is_inline(source) {
            "(inline and not shown)"
        } else {
            source
        }
    }
}

fn home_file() -> PathBuf {
    env::home_dir().unwrap_or_default().join(".kube/config")
}

/// Whether `source` is the content of a kubeconfig rather than a list of paths. When in doubt it is
/// content, because an error quotes a path and content may hold a credential.
fn is_inline(source: &str) -> bool {
    source.contains(['\n', '{'])
        || source.contains(": ")
        || source
            .split(':')
            .any(|path| path.len() > 255 && !path.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn cluster(name: &str) -> String {
        format!(
            "clusters: [{{name: {name}, cluster: {{server: 'https://{name}.invalid'}}}}]\n\
             users: [{{name: {name}, user: {{token: hunter2}}}}]\n\
             contexts: [{{name: {name}, context: {{cluster: {name}, user: {name}}}}}]\n\
             current-context: {name}\n"
        )
    }

    fn server(source: &str, context: Option<&str>) -> String {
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
        let kubeconfig = Kubeconfig {
            source: Some(source.replace('@', &prefix)),
            context: context.map(str::to_owned),
        };
        match kubeconfig.load() {
            Ok(credentials) => credentials.endpoint().unwrap().config.cluster_url.to_string(),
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

    #[test]
    fn finds_the_cluster_or_says_what_is_wrong() {
        for (source, context, expected) in [
            ("@east", None, "https://east.invalid/"),
            ("@absent::@blank:@west:@east", None, "https://west.invalid/"),
            ("@west:@east", Some("east"), "https://east.invalid/"),
            (&cluster("inline"), None, "https://inline.invalid/"),
            ("@absent:@gone", None, "no such file: @absent, @gone"),
            ("@absent:@blank", None, "empty kubeconfig: @absent, @blank"),
            ("", None, "empty kubeconfig: no path was given"),
            (
                "@pod",
                None,
                "not a kubeconfig: @pod: it has no clusters, users or contexts",
            ),
            (
                "@east:@broken",
                None,
                "not a kubeconfig: @broken: cannot parse line 2",
            ),
            (
                &"hunter2".repeat(99),
                None,
                "not a kubeconfig: the inline kubeconfig: cannot parse line 1",
            ),
            (
                "/dev/zero",
                None,
                "cannot read /dev/zero: it is larger than the limit of 8 MiB",
            ),
            (
                "@east",
                Some("prod"),
                "no such context in @east: \"prod\"; it has [east]",
            ),
        ] {
            assert_eq!(server(source, context), expected);
        }
    }
}
