//! A kubeconfig with its context chosen, and the endpoint that it describes.

use std::path::{Path, PathBuf};

use http::Uri;
use kube::config::{self, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{KubeconfigError, file};

/// A loaded kubeconfig with its context chosen, or the Pod's service account.
#[derive(Clone)]
pub struct Credentials {
    origin: String,
    /// `None` for the service account.
    file: Option<config::Kubeconfig>,
    impersonate: Option<String>,
    pub(crate) is_from_disk: bool,
}

pub struct Endpoint {
    /// Its `auth_info` may still name an exec plugin.
    pub config: Config,
    /// The kubeconfig's entry for the cluster. `None` for the service account.
    pub cluster: Option<config::Cluster>,
}

impl Credentials {
    pub(super) fn service_account() -> Self {
        Self {
            origin: "the Pod's service account".to_owned(),
            file: None,
            impersonate: None,
            is_from_disk: false,
        }
    }

    /// `origin` names the content in errors.
    pub fn parse(origin: &str, content: &str, context: Option<&str>) -> Result<Self, KubeconfigError> {
        let file = file::parse(origin, content, None)?;
        Self::choose(
            origin.to_owned(),
            file.ok_or_else(|| KubeconfigError::Empty(origin.to_owned()))?,
            context,
        )
    }

    /// As kubectl does: missing and empty files are skipped, and the first to set a value wins.
    pub(super) fn merge(paths: &[PathBuf], context: Option<&str>) -> Result<Self, KubeconfigError> {
        let paths: Vec<_> = paths.iter().filter(|path| !path.as_os_str().is_empty()).collect();
        let origin = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect::<Vec<_>>()
            .join(", ");
        let mut merged = None::<config::Kubeconfig>;
        for path in &paths {
            if let Some(file) = file::read(path)? {
                let malformed = |why: config::KubeconfigError| KubeconfigError::Malformed {
                    origin: origin.clone(),
                    why: why.to_string(),
                };
                merged = Some(merged.unwrap_or_default().merge(file).map_err(malformed)?);
            }
        }
        match merged {
            Some(file) => Ok(Self {
                is_from_disk: true,
                ..Self::choose(origin, file, context)?
            }),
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
        let names: Vec<_> = file
            .contexts
            .iter()
            .map(|context| context.name.as_str())
            .collect();
        if wanted.as_deref().is_none_or(|wanted| !names.contains(&wanted)) {
            let wanted = wanted.map_or("none is current".to_owned(), |name| format!("\"{name}\""));
            return Err(KubeconfigError::NoSuchContext {
                origin,
                wanted,
                available: names.join(", "),
            });
        }
        file.current_context = wanted;
        Ok(Self {
            origin,
            file: Some(file),
            impersonate: None,
            is_from_disk: false,
        })
    }

    /// Refuses a kubeconfig that would have us run a program or read a file of our own.
    pub fn self_contained(self) -> Result<Self, KubeconfigError> {
        let users = self
            .file
            .iter()
            .flat_map(|file| &file.auth_infos)
            .filter_map(|user| user.auth_info.as_ref());
        let clusters = self
            .file
            .iter()
            .flat_map(|file| &file.clusters)
            .filter_map(|it| it.cluster.as_ref());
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
            return Err(self.unusable(format!(
                "it has `{field}`, which needs the target's allowExecAndFiles: true"
            )));
        }
        Ok(self)
    }

    pub fn impersonating(self, user: Option<String>) -> Self {
        Self {
            impersonate: user,
            ..self
        }
    }

    /// The context's namespace, or the Pod's.
    pub fn namespace(&self) -> Option<String> {
        match self.context() {
            Some(context) => Some(context.namespace.clone().unwrap_or("default".to_owned())),
            None => Some(self.endpoint().ok()?.config.default_namespace),
        }
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        serde_json::to_value(&self.file).ok() == serde_json::to_value(&other.file).ok()
    }

    /// Replaces `tokenFile` with the token in it, so that a new token makes these credentials differ.
    pub(crate) fn with_current_token(mut self) -> Result<Self, KubeconfigError> {
        let name = self.context().and_then(|context| context.user.clone());
        let user = self
            .file
            .iter_mut()
            .flat_map(|file| &mut file.auth_infos)
            .find(|user| Some(&user.name) == name.as_ref());
        if let Some(user) = user.and_then(|user| user.auth_info.as_mut())
            && let Some(path) = user.token_file.take()
        {
            match file::read_text(Path::new(&path)) {
                Ok(token) => user.token = Some(token.trim().into()),
                Err(_) if user.token.is_some() => {}
                Err(why) => {
                    return Err(KubeconfigError::Unreadable {
                        origin: format!("the tokenFile {path}"),
                        why,
                    });
                }
            }
        }
        Ok(self)
    }

    pub(crate) fn endpoint(&self) -> Result<Endpoint, KubeconfigError> {
        let mut endpoint = match &self.file {
            Some(file) => self.endpoint_in(file),
            None => Config::incluster()
                .map(|config| Endpoint {
                    config,
                    cluster: None,
                })
                .map_err(|error| error.to_string()),
        }
        .map_err(|why| self.unusable(why))?;
        let user = &mut endpoint.config.auth_info;
        user.impersonate = self.impersonate.clone().or(user.impersonate.take());
        Ok(endpoint)
    }

    /// kube's own loader is not used, because it chooses proxies differently from kubectl.
    fn endpoint_in(&self, file: &config::Kubeconfig) -> Result<Endpoint, String> {
        let context = self.context().ok_or("its context is empty")?;
        let cluster = file
            .clusters
            .iter()
            .find(|it| it.name == context.cluster)
            .and_then(|it| it.cluster.clone());
        let cluster = cluster.ok_or(format!("it has no cluster named \"{}\"", context.cluster))?;
        let server = cluster
            .server
            .as_deref()
            .and_then(|server| server.parse::<Uri>().ok());
        let server =
            server.filter(|url| matches!(url.scheme_str(), Some("https" | "http")) && url.host().is_some());
        let mut config = Config::new(server.ok_or("its server is not a URL such as https://host:6443")?);
        let user = file
            .auth_infos
            .iter()
            .find(|it| Some(&it.name) == context.user.as_ref());
        config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
        config.root_cert = certificate_authority(&cluster)?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name.clone_from(&cluster.tls_server_name);
        Ok(Endpoint {
            config,
            cluster: Some(cluster),
        })
    }

    fn context(&self) -> Option<&config::Context> {
        let file = self.file.as_ref()?;
        file.contexts
            .iter()
            .find(|it| Some(&it.name) == file.current_context.as_ref())?
            .context
            .as_ref()
    }

    pub(crate) fn unusable(&self, why: String) -> KubeconfigError {
        KubeconfigError::Unusable {
            origin: self.origin.clone(),
            why,
        }
    }
}

fn certificate_authority(cluster: &config::Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let pem = match (
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    ) {
        (Some(data), _) => data_encoding::BASE64
            .decode(data.as_bytes())
            .map_err(|_| "its certificate-authority-data is not base64")?,
        (None, Some(path)) => file::read_text(Path::new(path))
            .map_err(|why| format!("cannot read its certificate-authority {path}: {why}"))?
            .into(),
        (None, None) => return Ok(None),
    };
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem)
        .flatten()
        .map(|der| der.to_vec())
        .collect();
    if certificates.is_empty() {
        return Err("its certificate authority holds no certificate in PEM form".to_owned());
    }
    Ok(Some(certificates))
}
