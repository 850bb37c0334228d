//! The certificate of the metrics port.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// A renewed certificate comes into use this soon.
const RELOAD_INTERVAL: Duration = Duration::from_secs(10);

/// No message quotes a file, since one of them is a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is missing, or is not in PEM form")]
    File(PathBuf),
    #[error(transparent)]
    Unusable(#[from] rustls::Error),
    #[error(transparent)]
    SelfSigned(#[from] rcgen::Error),
}

pub struct Certificate {
    folder: Option<PathBuf>,
    loaded: Mutex<(TlsAcceptor, Instant)>,
}

impl Certificate {
    /// Without a `folder` it is self-signed.
    pub fn new(folder: Option<PathBuf>) -> Result<Self, Error> {
        let acceptor = folder.as_deref().map_or_else(self_signed, read)?;
        Ok(Self {
            folder,
            loaded: Mutex::new((acceptor, Instant::now())),
        })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let (acceptor, loaded_at) = &mut *self.loaded.lock();
        if let Some(folder) = self
            .folder
            .as_ref()
            .filter(|_| loaded_at.elapsed() >= RELOAD_INTERVAL)
        {
            *loaded_at = Instant::now();
            match read(folder) {
                Ok(renewed) => *acceptor = renewed,
                Err(error) => tracing::warn!(%error, "cannot read the metrics certificate; keeping the last"),
            }
        }
        acceptor.clone()
    }
}

fn read(folder: &Path) -> Result<TlsAcceptor, Error> {
    let [chain, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name));
    let certificates = CertificateDer::pem_file_iter(&chain).and_then(Iterator::collect);
    acceptor(
        certificates.map_err(|_| Error::File(chain))?,
        PrivateKeyDer::from_pem_file(&key).map_err(|_| Error::File(key))?,
    )
}

fn self_signed() -> Result<TlsAcceptor, Error> {
    let made = rcgen::generate_simple_self_signed(["taskaction-operator".to_owned()])?;
    acceptor(vec![made.cert.der().clone()], made.signing_key.into())
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor, Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
}
