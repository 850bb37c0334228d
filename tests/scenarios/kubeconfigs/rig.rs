//! Servers and a proxy on loopback that note who calls them, and a home folder for kubectl and for us.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::{built, output},
    repository,
    server::{Server, json_response, serve},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
};

pub struct Rig {
    home: TempDir,
    /// In PEM form, as are the certificates and the key below.
    pub authority: String,
    pub client: (String, String),
    pub client_as_version_1: String,
    pub server: String,
    /// It requires a client certificate.
    pub mutual_server: String,
    /// It presents the authority's own certificate.
    pub self_signed_server: String,
    /// Speaks both HTTP and SOCKS, and always leads to `server`.
    pub proxy: String,
    _servers: [Server; 3],
}

#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    /// What plugins, proxies and servers saw, in order.
    pub seen: String,
    pub said: String,
}

pub fn base64(content: impl AsRef<[u8]>) -> String {
    json!(ByteString(content.as_ref().to_vec()))
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

impl Rig {
    pub async fn start() -> Result<Self> {
        let home = tempfile::tempdir()?;
        fs::create_dir(home.path().join(".kube"))?;
        let journal = home.path().join("journal");
        let names = || CertificateParams::new(["127.0.0.1".to_owned(), "cluster.invalid".to_owned()]);
        let mut parameters = names()?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate = names()?.signed_by(&key, &authority)?;
        let servers = [
            api_server(&certificate, &key, None, &journal).await?,
            api_server(&certificate, &key, Some(authority.as_ref()), &journal).await?,
            api_server(authority.as_ref(), authority.key(), None, &journal).await?,
        ];
        let [server, mutual_server, self_signed_server] = servers
            .each_ref()
            .map(|server| format!("https://127.0.0.1:{}", server.port));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let proxy = listener.local_addr()?.to_string();
        let port = servers[0].port;
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(tunnel(stream, port, journal.clone()));
            }
        });
        // The version follows two headers of four bytes and four bytes of its own.
        let mut version_1 = certificate.der().to_vec();
        version_1[12] = 0;
        Ok(Self {
            home,
            authority: authority.pem(),
            client: (certificate.pem(), key.serialize_pem()),
            client_as_version_1: format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                base64(version_1)
            ),
            server,
            mutual_server,
            self_signed_server,
            proxy,
            _servers: servers,
        })
    }

    /// Writes a file beside the kubeconfig.
    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.home.path().join(".kube").join(name);
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Adds an exec plugin that runs `script` and then prints a credential.
    pub fn add_plugin(&self, name: &str, version: &str, script: &str, status: &Value) -> Result<()> {
        let credential = json!({"apiVersion": format!("client.authentication.k8s.io/{version}"), "kind": "ExecCredential", "status": status});
        let script =
            format!("#!/bin/sh\necho plugin {name} >>~/journal\n{script}\ncat <<'END'\n{credential}\nEND\n");
        Ok(fs::set_permissions(
            self.write(name, &script)?,
            fs::Permissions::from_mode(0o700),
        )?)
    }

    pub async fn kubectl(&self, file: &Value, variable: (&str, &str)) -> Result<Outcome> {
        self.run(Command::new("kubectl").arg("version"), file, variable)
            .await
    }

    /// Like `kubectl version`, this makes one request.
    pub async fn ours(&self, file: &Value, variable: (&str, &str)) -> Result<Outcome> {
        let mut command = Command::new(built("kubectl-taskaction")?);
        self.run(
            command
                .args(["preview", "--require-cluster", "--config=/dev/null", "-f"])
                .arg(repository("examples/sleep.yaml")),
            file,
            variable,
        )
        .await
    }

    async fn run(&self, command: &mut Command, file: &Value, (name, value): (&str, &str)) -> Result<Outcome> {
        let home = self.home.path();
        let journal = self.home.path().join("journal");
        self.write("config", &file.to_string())?;
        fs::write(&journal, "")?;
        let path = format!("{}:{}", home.join(".kube").display(), std::env::var("PATH")?);
        let done = output(
            command
                .env_clear()
                .env("HOME", home)
                .env("PATH", path)
                .env(name, value),
            b"",
        )
        .await?;
        let journal = fs::read_to_string(journal)?;
        let mut lines: Vec<_> = journal.lines().collect();
        // Some versions of kubectl ask twice.
        lines.dedup_by(|line, earlier| line == earlier && line.starts_with('/'));
        let seen = lines.join(", ");
        Ok(Outcome {
            succeeded: done.status.success(),
            seen,
            said: String::from_utf8(done.stderr)?,
        })
    }
}

fn note(journal: &Path, line: &str) -> Result<()> {
    Ok(writeln!(
        OpenOptions::new().append(true).open(journal)?,
        "{}",
        line.trim()
    )?)
}

async fn api_server(
    certificate: &Certificate,
    key: &KeyPair,
    client_authority: Option<&Certificate>,
    journal: &Path,
) -> Result<Server> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(client_authority.map(|it| it.der().clone()));
    let verifier = match client_authority {
        Some(_) => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    let journal = journal.to_owned();
    serve(Some(Arc::new(tls).into()), move |request| {
        let header = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let line = format!(
            "{} {} {}",
            request.uri().path(),
            header("authorization"),
            header("impersonate-user")
        );
        let version = json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0"});
        let answer = if line.contains("refused") {
            json_response(401, &json!({"kind": "Status", "message": "Unauthorized"}))
        } else {
            json_response(200, &version)
        };
        std::future::ready(note(&journal, &line).and(answer))
    })
    .await
}

async fn tunnel(stream: TcpStream, port: u16, journal: PathBuf) -> Result<()> {
    async fn counted(stream: &mut BufReader<TcpStream>) -> Result<String> {
        let mut bytes = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut bytes).await?;
        Ok(String::from_utf8(bytes)?)
    }
    let mut stream = BufReader::new(stream);
    if stream.read_u8().await? == 5 {
        // SOCKS 5: the offered methods, a user and a password, and a request with an IPv4 address.
        counted(&mut stream).await?;
        stream.write_all(&[5, 2]).await?;
        stream.read_u8().await?;
        note(
            &journal,
            &format!(
                "socks {}:{}",
                counted(&mut stream).await?,
                counted(&mut stream).await?
            ),
        )?;
        stream.write_all(&[1, 0]).await?;
        stream.read_exact(&mut [0; 10]).await?;
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    } else {
        let mut head = String::new();
        while stream.read_line(&mut head).await? > 2 {}
        let credential = head
            .lines()
            .find(|line| line.to_lowercase().starts_with("proxy-authorization"));
        note(
            &journal,
            &format!(
                "connect {}",
                credential
                    .and_then(|line| line.split(": ").nth(1))
                    .unwrap_or_default()
            ),
        )?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await?;
    Ok(())
}
