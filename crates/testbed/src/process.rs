//! Child processes: the operator, and tools that run to their end.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Output, Stdio},
};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

use crate::wait::eventually;

/// One of this workspace's programs, from the build that the running one belongs to.
pub fn built(name: &str) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let mut candidates = own.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: run `make build`"))
}

pub async fn output(command: &mut Command, input: &[u8]) -> Result<Output> {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut child = piped.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    // A program may end without reading its input.
    let (_, output) = tokio::join!(
        async move { stdin.write_all(input).await },
        child.wait_with_output()
    );
    Ok(output?)
}

/// What the command printed; if it fails, the error is what it complained of.
pub async fn run(command: &mut Command, input: &str) -> Result<String> {
    let Output {
        status,
        stdout,
        stderr,
    } = output(command, input.as_bytes()).await?;
    let stdout = String::from_utf8(stdout)?;
    ensure!(status.success(), "{}{stdout}", String::from_utf8_lossy(&stderr));
    Ok(stdout)
}

pub fn signal(process: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(
        Pid::from_raw(process.try_into()?).context("no such process")?,
        signal,
    )?)
}

/// The status code and body of a plain HTTP GET.
pub async fn http_get(address: &str, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address).await?;
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())
        .await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("no body")?;
    Ok((
        head.split(' ').nth(1).context("no status")?.parse()?,
        body.to_owned(),
    ))
}

/// A running operator, killed when dropped.
pub struct Operator {
    child: Child,
    log: NamedTempFile,
    pub pid: u32,
    pub address: String,
}

impl Operator {
    pub async fn start(program: &Path, kubeconfig: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Self> {
        Self::of_command(Command::new(program), kubeconfig, arguments).await
    }

    pub async fn of_command(
        mut command: Command,
        kubeconfig: &Path,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(["--http-addr=127.0.0.1:0", "--log-format=json"]);
        let child = command
            .args(arguments)
            .stderr(File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        let mut operator = Self {
            pid: child.id().context("it has ended")?,
            child,
            log,
            address: String::new(),
        };
        operator.address = eventually(async || {
            let log = operator.log();
            let first_line: serde_json::Value =
                serde_json::from_str(log.lines().next().unwrap_or("")).context(log.clone())?;
            Ok(first_line["address"].as_str().context(log)?.to_owned())
        })
        .await?;
        Ok(operator)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until a probe answers with this code and these words.
    pub async fn answers(&self, path: &str, code: u16, words: &str) -> Result<String> {
        eventually(async || {
            let (actual, body) = http_get(&self.address, path).await?;
            ensure!(
                actual == code && body.contains(words),
                "{path} is {actual} {body}"
            );
            Ok(body)
        })
        .await
    }

    pub async fn ready(self) -> Result<Self> {
        self.answers("/readyz", 200, "ok").await?;
        Ok(self)
    }

    /// Waits until `/metrics` has this line.
    pub async fn shows(&self, line: &str) -> Result<()> {
        self.answers("/metrics", 200, &format!("\n{line}\n"))
            .await
            .map(drop)
    }

    pub async fn stop(&mut self, how: Signal) -> Result<ExitStatus> {
        signal(self.pid, how)?;
        self.wait().await
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }
}
