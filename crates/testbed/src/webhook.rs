//! A validating admission webhook for the Pods of one namespace.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    server::{Server, json_response, self_signed, serve},
    wait::eventually,
};

const PROBE: &str = "webhook-probe";

pub enum Answer {
    Allow,
    Deny(u16, String),
    /// Drop the connection, as a webhook does that has crashed.
    Down,
}

pub struct Webhook {
    _server: Server,
}

impl Webhook {
    /// Returns once the API server consults it. `review` is given the AdmissionRequest.
    pub async fn start<R, F>(
        cluster: &Cluster,
        namespace: &str,
        operations: &[&str],
        review: R,
    ) -> Result<Self>
    where
        R: Fn(Value) -> F + Send + Sync + 'static,
        F: Future<Output = Answer> + Send,
    {
        let (tls, certificate) = self_signed()?;
        let review = Arc::new(review);
        let server = serve(Some(tls), move |http| {
            let review = review.clone();
            async move {
                let request = serde_json::from_slice::<Value>(http.body())?["request"].take();
                let uid = request["uid"].clone();
                let answer = if request["name"] == PROBE { Answer::Deny(400, PROBE.to_owned()) } else { review(request).await };
                let response = match answer {
                    Answer::Allow => json!({"uid": uid, "allowed": true}),
                    Answer::Deny(code, message) => json!({"uid": uid, "allowed": false, "status": {"code": code, "message": message}}),
                    Answer::Down => bail!("down"),
                };
                json_response(200, &json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
            }
        })
        .await?;
        let configuration = json!({
            "metadata": {"name": namespace},
            "webhooks": [{
                "name": "policy.example.com",
                "clientConfig": {"url": format!("https://127.0.0.1:{}", server.port), "caBundle": ByteString(certificate.into())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": operations}],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
            }],
        });
        cluster
            .call(
                "POST",
                "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
                &configuration,
            )
            .await?;
        let probe =
            json!({"metadata": {"name": PROBE}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        await_refusal(cluster, namespace, &probe, "denied the request").await?;
        Ok(Self { _server: server })
    }

    /// Denies Pods whose variables name a Secret that does not exist, and leaves the rest to `otherwise`.
    pub async fn for_secrets(
        cluster: &Cluster,
        namespace: &str,
        otherwise: impl Fn(&Value) -> Answer + Send + Sync + 'static,
    ) -> Result<Self> {
        let shared = Arc::new((
            cluster.clone(),
            format!("/api/v1/namespaces/{namespace}/secrets"),
            otherwise,
        ));
        Self::start(cluster, namespace, &["CREATE"], move |request| {
            let shared = shared.clone();
            async move {
                let (cluster, secrets, otherwise) = &*shared;
                let variables = request["object"]["spec"]["containers"][0]["env"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default();
                for variable in variables {
                    if let Some(name) = variable["valueFrom"]["secretKeyRef"]["name"].as_str()
                        && cluster.get(&format!("{secrets}/{name}")).await.is_err()
                    {
                        return Answer::Deny(400, format!("secret \"{name}\" does not exist"));
                    }
                }
                otherwise(&request)
            }
        })
        .await
    }
}

/// An admission check takes a moment to come into force. This waits until a dry run of `pod` is refused with `words`.
pub async fn await_refusal(cluster: &Cluster, namespace: &str, pod: &Value, words: &str) -> Result<()> {
    eventually(async || {
        let answer = cluster
            .call(
                "POST",
                &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
                pod,
            )
            .await;
        ensure!(
            answer
                .as_ref()
                .is_err_and(|refusal| refusal.to_string().contains(words)),
            "{answer:?}"
        );
        Ok(())
    })
    .await
}
