//! An image registry that fails or stalls. It serves only a manifest whose layers the node already has.

use anyhow::{Context, Result};
use http::Response;
use taskaction_testbed::{
    process::run,
    server::{Server, full, serve},
};
use tokio::{process::Command, sync::watch};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Failing,
    Stalled,
    Serving,
}

pub struct Registry {
    mode: watch::Sender<Mode>,
    server: Server,
}

impl Registry {
    /// It answers 503 at first.
    pub async fn start() -> Result<Self> {
        let ctr = async |arguments: &str| {
            run(
                Command::new("ctr")
                    .arg("--namespace=k8s.io")
                    .args(arguments.split(' ')),
                "",
            )
            .await
        };
        let listing = ctr("images list name==docker.io/library/busybox:1.35").await?;
        let columns: Vec<_> = listing
            .lines()
            .nth(1)
            .context("no image")?
            .split_whitespace()
            .collect();
        let media_type = columns[1].to_owned();
        let digest = columns[2].to_owned();
        let manifest = ctr(&format!("content get {digest}")).await?;
        let (mode, modes) = watch::channel(Mode::Failing);
        let server = serve(None, move |_| {
            let mut modes = modes.clone();
            let manifest = manifest.clone();
            let response = Response::builder()
                .header("content-type", &media_type)
                .header("docker-content-digest", &digest);
            async move {
                let mode = *modes.wait_for(|mode| *mode != Mode::Stalled).await?;
                Ok(response
                    .status(if mode == Mode::Serving { 200 } else { 503 })
                    .body(full(manifest))?)
            }
        })
        .await?;
        Ok(Self { mode, server })
    }

    pub fn image(&self) -> String {
        format!("127.0.0.1:{}/busybox:1", self.server.port)
    }

    pub fn stall(&self) {
        self.mode.send_replace(Mode::Stalled);
    }

    pub fn serve(&self) {
        self.mode.send_replace(Mode::Serving);
    }
}
