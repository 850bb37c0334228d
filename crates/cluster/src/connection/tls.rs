//! TLS that accepts the certificates which kubectl accepts, and rustls by itself does not.

use std::{fs, sync::Arc};

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::BoxError;

pub fn connector<C>(config: &Config, inner: C) -> Result<HttpsConnector<C>, BoxError> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config()?;
    if let Some(identity) = identity(&config.auth_info)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    if let Some(roots) = config
        .root_cert
        .as_ref()
        .filter(|_| !config.accept_invalid_certs && config.root_cert_file.is_none())
    {
        let trusted: Vec<_> = roots.iter().cloned().map(CertificateDer::from).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(trusted.clone());
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), tls.crypto_provider().clone())
            .build()?;
        tls.dangerous()
            .set_certificate_verifier(Arc::new(AlsoPinned { usual, trusted }));
    }
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

/// Our own certificate is for the server to judge. rustls would parse it, and refuse one of version 1, as microk8s issues.
fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, BoxError> {
    let load = |what, data: Option<&str>, path: Option<&String>| match (data, path) {
        (Some(data), _) => data_encoding::BASE64
            .decode(data.as_bytes())
            .map(Some)
            .map_err(|_| format!("its {what}-data is not base64")),
        (None, Some(path)) => fs::read(path)
            .map(Some)
            .map_err(|error| format!("cannot read its {what} {path}: {error}")),
        (None, None) => Ok(None),
    };
    let chain = load(
        "client-certificate",
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_ref(),
    )?;
    let key = load(
        "client-key",
        user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
        user.client_key.as_ref(),
    )?;
    let Some(chain) = chain else { return Ok(None) };
    let key = PrivateKeyDer::from_pem_slice(&key.unwrap_or_default())
        .map_err(|_| "its client certificate has no key in PEM form")?;
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain).flatten().collect();
    if chain.is_empty() {
        return Err("its client certificate is not in PEM form".into());
    }
    Ok(Some(CertifiedKey::new(
        chain,
        aws_lc_rs::sign::any_supported_type(&key)?,
    )))
}

/// Also trusts a server that presents one of the kubeconfig's own certificates, as Rancher's can.
#[derive(Debug)]
struct AlsoPinned {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for AlsoPinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_about_its_issuer = |error: &CertificateError| match error {
            CertificateError::Other(other) => other.to_string().contains("CaUsedAsEndEntity"),
            other => *other == CertificateError::UnknownIssuer,
        };
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates are checked before either of those.
            Err(Error::InvalidCertificate(error))
                if is_about_its_issuer(&error) && self.trusted.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
