//! Control planes, and requests to them as their administrator.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Child,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Config,
    api::ApiResource,
    config::{KubeConfigOptions, Kubeconfig},
};
use kube_runtime::watcher::{self, Event};
use serde_json::{Value, json};
use taskaction_api::RECORD_FINALIZER;
use taskaction_cluster::RawObject;
use tempfile::TempDir;
use tokio::{process::Command, sync::OnceCell, time::sleep};

use crate::{
    node,
    process::{Signal, run, signal},
    repository, spec,
    wait::{eventually, until},
};

#[derive(Clone)]
pub struct Cluster {
    pub folder: PathBuf,
    pub config: Config,
    pub client: Client,
    /// Of a service account with the chart's permissions and no others.
    pub operator_token: String,
    private: Option<Arc<ControlPlane>>,
}

struct ControlPlane {
    script: Child,
    _folder: TempDir,
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _ = signal(self.script.id(), Signal::TERM).and_then(|()| Ok(self.script.wait()?));
    }
}

impl Cluster {
    /// The cluster of `tests/cluster/run`, and never whichever the user's kubeconfig names.
    pub async fn shared() -> Result<Self> {
        static TOKEN: OnceCell<String> = OnceCell::const_new();
        let folder = std::env::var_os("TESTBED").context("there is no test cluster: use `make scenarios`")?;
        let mut cluster = Self::at(folder.into(), None).await?;
        cluster.operator_token = TOKEN.get_or_try_init(|| cluster.prepare(true)).await?.clone();
        Ok(cluster)
    }

    /// The cluster that `tests/cluster/machine add-cluster` has made in this folder.
    pub async fn of_machine(folder: PathBuf) -> Result<Self> {
        let mut cluster = Self::at(folder, None).await?;
        cluster.operator_token = cluster.prepare(false).await?;
        Ok(cluster)
    }

    /// A control plane of one's own, to restart or to leave without the CRD.
    pub async fn private(with_crd: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().to_owned();
        let mut script = std::process::Command::new(repository("tests/cluster/control-plane"));
        let plane = ControlPlane {
            script: script.arg(&path).env_remove("NODE_IP").spawn()?,
            _folder: folder,
        };
        until("the control plane is ready", || path.join("ready").exists()).await?;
        let mut cluster = Self::at(path, Some(Arc::new(plane))).await?;
        cluster.operator_token = cluster.prepare(with_crd).await?;
        Ok(cluster)
    }

    async fn at(folder: PathBuf, private: Option<Arc<ControlPlane>>) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(folder.join("kubeconfig"))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        let client = Client::try_from(config.clone())?;
        Ok(Self {
            folder,
            config,
            client,
            operator_token: String::new(),
            private,
        })
    }

    async fn prepare(&self, with_crd: bool) -> Result<String> {
        if with_crd {
            self.install_crd().await?;
        }
        self.apply_from_chart(&[
            "taskaction-operator",
            "--namespace=default",
            "--show-only=templates/rbac.yaml",
            "--show-only=templates/flow-control.yaml",
        ])
        .await?;
        self.apply(&node::manifest(node::NAME)).await?;
        Ok(self
            .kubectl("create token taskaction-operator --duration=24h")
            .await?
            .trim()
            .to_owned())
    }

    /// The `arguments` are those of `helm template`, and begin with the release's name.
    async fn apply_from_chart(&self, arguments: &[&str]) -> Result<()> {
        let mut helm = self.tool("helm");
        helm.arg("template")
            .args(arguments)
            .arg(repository("charts/taskaction-operator"));
        self.kubectl_with("apply -f -", &run(&mut helm, "").await?)
            .await
            .map(drop)
    }

    /// Applies the chart's policy that gives actions the record's finalizer, and waits until it works in `namespace`.
    /// It needs Kubernetes 1.34.
    pub async fn install_record_policy(&self, namespace: &str) -> Result<()> {
        self.apply_from_chart(&[
            namespace,
            "--show-only=templates/record-policy.yaml",
            "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy",
            "--set=archive.url=s3://any",
            &format!("--set=namespaces={{{namespace}}}"),
        ])
        .await?;
        let probe = spec::manifest("probe", &spec::shell("true")).to_string();
        let create = format!("create -n {namespace} --dry-run=server -o json -f -");
        eventually(async || {
            anyhow::ensure!(
                self.kubectl_with(&create, &probe)
                    .await?
                    .contains(RECORD_FINALIZER)
            );
            Ok(())
        })
        .await
    }

    /// Waits until the garbage collector follows owners of this kind. It learns of new kinds only every 30 s.
    pub async fn until_garbage_is_collected(&self, api_version: &str, kind: &str) -> Result<()> {
        let name = format!("orphan-{:08x}", fastrand::u32(..));
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "gone", "uid": "gone"});
        let orphan = json!({"metadata": {"name": name, "ownerReferences": [owner]}});
        let path = "/api/v1/namespaces/default/configmaps";
        self.call("POST", path, &orphan).await?;
        eventually(async || {
            let left = self
                .get(&format!("{path}?fieldSelector=metadata.name={name}"))
                .await?;
            anyhow::ensure!(left["items"][0].is_null(), "an orphan of a {kind} is still there");
            Ok(())
        })
        .await
    }

    pub async fn install_crd(&self) -> Result<()> {
        run(
            self.tool("kubectl").args(["apply", "-f"]).arg(repository("crds")),
            "",
        )
        .await?;
        eventually(async || self.kubectl("get taskactions").await)
            .await
            .map(drop)
    }

    /// A client works only while the runtime that made it lives, and each test has its own.
    pub fn with_own_client(&self) -> Result<Self> {
        Ok(Self {
            client: Client::try_from(self.config.clone())?,
            ..self.clone()
        })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// A kubeconfig for this cluster with another user.
    pub fn kubeconfig_as(&self, user: &Value) -> Result<Value> {
        let authority = fs::read(self.folder.join("certs/apiserver.crt"))?;
        let cluster = json!({
            "server": self.config.cluster_url.to_string(),
            "certificate-authority-data": k8s_openapi::ByteString(authority),
        });
        Ok(kubeconfig(&cluster, user))
    }

    /// A program that talks to this cluster as its administrator.
    pub fn tool(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        command
    }

    /// `arguments` are split at spaces.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        self.kubectl_with(arguments, "").await
    }

    pub async fn kubectl_with(&self, arguments: &str, input: &str) -> Result<String> {
        run(self.tool("kubectl").args(arguments.split(' ')), input).await
    }

    pub async fn apply(&self, manifest: &Value) -> Result<()> {
        self.kubectl_with("apply -f -", &manifest.to_string())
            .await
            .map(drop)
    }

    /// A plain request, which is much cheaper than kubectl. A PATCH is a JSON merge patch.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let media_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            serde_json::to_vec(body)?
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", media_type);
        Ok(self.client.request(request.body(body)?).await?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, &Value::Null).await
    }

    /// Every version of each object in a namespace, and whether it is the last. It outlasts outages.
    pub fn follow<K: kube::Resource<DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> impl Stream<Item = (Value, bool)> + use<K> {
        let api =
            Api::<RawObject>::namespaced_with(self.client.clone(), namespace, &ApiResource::erase::<K>(&()));
        watcher::watcher(api, watcher::Config::default()).filter_map(async |event| match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => Some((object.parse().ok()?, false)),
            Ok(Event::Delete(object)) => Some((object.parse().ok()?, true)),
            Ok(Event::Init | Event::InitDone) => None,
            Err(_) => {
                sleep(Duration::from_millis(200)).await;
                None
            }
        })
    }

    /// Creates a namespace, and waits until Pods can be created in it.
    pub async fn add_namespace(&self, name: &str) -> Result<()> {
        self.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .await?;
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually(async || self.get(&account).await).await.map(drop)
    }

    /// Whether this is Kubernetes 1.`minor` or later.
    pub async fn is_at_least(&self, minor: u32) -> Result<bool> {
        Ok(self
            .client
            .apiserver_version()
            .await?
            .minor
            .trim_end_matches('+')
            .parse::<u32>()?
            >= minor)
    }

    pub fn pid_of(&self, component: &str) -> Result<u32> {
        Ok(fs::read_to_string(self.folder.join(format!("{component}.pid")))?
            .trim()
            .parse()?)
    }

    pub fn kill_api_server(&self) -> Result<()> {
        ensure!(self.private.is_some(), "other tests use this API server");
        fs::write(self.folder.join("down"), "")?;
        signal(self.pid_of("kube-apiserver")?, Signal::KILL)
    }

    /// Stops etcd and the API server, lets `change` work on the cluster's folder, and starts them again.
    pub async fn with_etcd_stopped(&self, change: &str) -> Result<()> {
        self.kill_api_server()?;
        let etcd = self.pid_of("etcd")?;
        signal(etcd, Signal::KILL)?;
        until("etcd has ended", || signal(etcd, Signal::KILL).is_err()).await?;
        run(
            Command::new("sh").args(["-c", change]).current_dir(&self.folder),
            "",
        )
        .await?;
        self.revive_api_server().await
    }

    pub async fn revive_api_server(&self) -> Result<()> {
        fs::remove_file(self.folder.join("down"))?;
        eventually(async || self.kubectl("get --raw /readyz").await)
            .await
            .map(drop)
    }
}

pub fn kubeconfig(cluster: &Value, user: &Value) -> Value {
    json!({
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    })
}

pub fn has_real_node() -> bool {
    std::env::var_os("NODE_IP").is_some()
}
