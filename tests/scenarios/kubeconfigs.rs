//! kubectl is the reference for kubeconfigs. Each shape goes to the real kubectl and to us, and the
//! servers must see the same from both.

mod rig;

use serde_json::{Value, json};
use taskaction_testbed::{cluster::kubeconfig, spec::Edit};

use self::rig::{Rig, base64};
use crate::Test;

const CLUSTER: &str = "clusters.0.cluster";
const USER: &str = "users.0.user";

fn exec(version: &str, command: &str) -> Value {
    let variables = json!([{"name": "PROFILE", "value": "hunter2"}]);
    json!({"exec": {"apiVersion": format!("client.authentication.k8s.io/{version}"), "command": command, "args": ["--secret=hunter2"], "env": variables, "interactiveMode": "IfAvailable"}})
}

#[tokio::test]
#[expect(clippy::too_many_lines, reason = "one table")]
async fn what_kubectl_accepts_works_and_sends_the_same() -> Test {
    let rig = Rig::start().await?;
    let token = json!({"token": "from-plugin", "expirationTimestamp": "2099-01-01T00:00:00Z"});
    rig.add_plugin("aws", "v1beta1", "sleep 3.2", &token)?;
    rig.add_plugin(
        "gke",
        "v1beta1",
        r#"echo "$KUBERNETES_EXEC_INFO" | grep -q '"server":"https' || exit 1"#,
        &token,
    )?;
    rig.add_plugin(
        "kubelogin",
        "v1",
        r#"[ "$PROFILE $1" = "hunter2 --secret=hunter2" ] || exit 1"#,
        &json!({"token": "id-token"}),
    )?;
    rig.add_plugin(
        "tsh",
        "v1beta1",
        "",
        &json!({"clientCertificateData": rig.client.0, "clientKeyData": rig.client.1}),
    )?;
    for (name, content) in [
        ("token", "from-file\n"),
        ("ca.crt", &rig.authority),
        ("client.crt", &rig.client.0),
        ("client.key", &rig.client.1),
    ] {
        rig.write(name, content)?;
    }
    let cluster =
        |server: &str| json!({"server": server, "certificate-authority-data": base64(&rig.authority)});
    let with_user = |user: Value| kubeconfig(&cluster(&rig.server), &user);
    let mutual = |user: Value| kubeconfig(&cluster(&rig.mutual_server), &user);
    let plain = || with_user(json!({"token": "abc"}));
    let setting = |field: &str, value: &str| plain().with(&format!("{CLUSTER}.{field}"), value);
    let http_proxy = format!("http://me:p%40ss@{}", rig.proxy);
    let socks_proxy = format!("socks5://me:p%40ss@{}", rig.proxy);
    let oidc = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": "https://issuer.invalid", "client-id": "kubectl", "id-token": "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln",
    }}});
    let none = ("UNUSED", "");
    let shapes = [
        (
            "EKS",
            with_user(exec("v1beta1", "./aws")),
            none,
            "plugin aws, /version Bearer from-plugin",
        ),
        (
            "GKE",
            with_user(exec("v1beta1", "gke").with("exec.provideClusterInfo", true)),
            none,
            "plugin gke, /version Bearer from-plugin",
        ),
        (
            "k3s",
            mutual(
                json!({"client-certificate-data": base64(&rig.client.0), "client-key-data": base64(&rig.client.1)}),
            ),
            none,
            "/version",
        ),
        (
            "minikube",
            mutual(json!({"client-certificate": "client.crt", "client-key": "./client.key"})),
            none,
            "/version",
        ),
        ("microk8s", plain(), none, "/version Bearer abc"),
        (
            "basic",
            with_user(json!({"username": "admin", "password": "pw"})),
            none,
            "/version Basic YWRtaW46cHc=",
        ),
        (
            "Rancher",
            setting("server", &format!("{}/k8s/clusters/c-1", rig.server)),
            none,
            "/k8s/clusters/c-1/version Bearer abc",
        ),
        (
            "Teleport",
            mutual(exec("v1beta1", "tsh")).with(&format!("{CLUSTER}.tls-server-name"), "cluster.invalid"),
            none,
            "plugin tsh, /version",
        ),
        (
            "OIDC by kubelogin",
            with_user(exec("v1", "kubelogin")),
            none,
            "plugin kubelogin, /version Bearer id-token",
        ),
        (
            "OIDC by auth-provider",
            with_user(oidc),
            none,
            "/version Bearer e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln",
        ),
        (
            "a token beside a plugin",
            with_user(exec("v1", "absent").with("token", "abc")),
            none,
            "/version Bearer abc",
        ),
        (
            "a tokenFile with a newline",
            with_user(json!({"tokenFile": "token"})),
            none,
            "/version Bearer from-file",
        ),
        (
            "a tokenFile beside a token",
            with_user(json!({"tokenFile": "token", "token": "old"})),
            none,
            "/version Bearer from-file",
        ),
        (
            "empty fields",
            setting("proxy-url", "")
                .with(&format!("{USER}.client-certificate"), "")
                .with("contexts.0.context.namespace", ""),
            none,
            "/version Bearer abc",
        ),
        (
            "a CA in a file",
            setting("certificate-authority-data", "")
                .with(&format!("{CLUSTER}.certificate-authority"), "ca.crt"),
            none,
            "/version Bearer abc",
        ),
        (
            "no verification",
            setting("certificate-authority-data", "")
                .with(&format!("{CLUSTER}.insecure-skip-tls-verify"), true),
            none,
            "/version Bearer abc",
        ),
        (
            "impersonation",
            plain().with(&format!("{USER}.as"), "eve"),
            none,
            "/version Bearer abc eve",
        ),
        (
            "an HTTP proxy",
            setting("proxy-url", &http_proxy),
            ("NO_PROXY", "*"),
            "connect Basic bWU6cEBzcw==, /version Bearer abc",
        ),
        (
            "a SOCKS proxy",
            setting("proxy-url", &socks_proxy),
            none,
            "socks me:p@ss, /version Bearer abc",
        ),
        (
            "HTTPS_PROXY",
            setting("server", "https://cluster.invalid"),
            ("HTTPS_PROXY", &http_proxy),
            "connect Basic bWU6cEBzcw==, /version Bearer abc",
        ),
        (
            "HTTPS_PROXY and loopback",
            plain(),
            ("HTTPS_PROXY", &http_proxy),
            "/version Bearer abc",
        ),
        (
            "inside a Pod",
            plain(),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            "/version Bearer abc",
        ),
    ];
    for (name, file, variable, expected) in shapes {
        for outcome in [
            rig.kubectl(&file, variable).await?,
            rig.ours(&file, variable).await?,
        ] {
            assert_eq!(
                (outcome.succeeded, outcome.seen.as_str()),
                (true, expected),
                "{name}: {outcome:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_work_is_explained_without_a_credential() -> Test {
    let rig = Rig::start().await?;
    rig.add_plugin(
        "expired",
        "v1",
        "echo hunter2; echo 'log in again' >&2; exit 3",
        &Value::Null,
    )?;
    rig.add_plugin("chatty", "v1", "echo hunter2: [", &Value::Null)?;
    rig.add_plugin("stale", "v1", "", &json!({"token": "refused-hunter2"}))?;
    let with_user = |user: Value| {
        kubeconfig(
            &json!({"server": rig.server, "certificate-authority-data": base64(&rig.authority)}),
            &user,
        )
    };
    let setting = |field: &str, value: &str| {
        with_user(json!({"token": "hunter2"})).with(&format!("{CLUSTER}.{field}"), value)
    };
    let version_1 = json!({"client-certificate-data": base64(&rig.client_as_version_1), "client-key-data": base64(&rig.client.1)});
    for file in [with_user(version_1), setting("server", &rig.self_signed_server)] {
        let ours = rig.ours(&file, ("UNUSED", "")).await?;
        assert!(ours.succeeded, "{ours:?}");
    }
    // The last value says whether kubectl must fail too.
    let shapes = [
        (
            with_user(exec("v1", "absent").with("exec.installHint", "brew install it")),
            "plugin `absent` cannot be run: No such file or directory (os error 2)\nbrew install it",
            true,
        ),
        (
            with_user(exec("v1", "expired")),
            "plugin `expired` failed with exit status: 3",
            true,
        ),
        (
            with_user(exec("v1", "chatty")),
            "plugin `chatty` did not print an ExecCredential",
            true,
        ),
        (
            with_user(exec("v1", "stale")),
            "the credential came from the exec plugin `stale`",
            true,
        ),
        (
            with_user(json!({"tokenFile": "absent"})),
            "cannot read the tokenFile",
            true,
        ),
        (with_user(json!({"token": "hunter2\nb"})), "a line break", true),
        (
            setting("proxy-url", "ftp://me:hunter2@127.0.0.1:1"),
            "its proxy-url is not",
            true,
        ),
        (
            setting("proxy-url", "socks5://me:hunter2@127.0.0.1:1"),
            "through the proxy 127.0.0.1",
            true,
        ),
        (
            setting("certificate-authority-data", "hunter2!"),
            "is not base64",
            true,
        ),
        (
            setting("tls-server-name", "other.invalid"),
            "not valid for name",
            true,
        ),
        (
            setting("server", &rig.server.replace("https://", "")),
            "its server is not a URL",
            false,
        ),
    ];
    for (file, words, kubectl_fails) in shapes {
        let ours = rig.ours(&file, ("UNUSED", "")).await?;
        assert!(
            !ours.succeeded && ours.said.contains(words) && !ours.said.contains("hunter2"),
            "{words}: {ours:?}"
        );
        let kubectl = rig.kubectl(&file, ("UNUSED", "")).await?;
        assert!(!(kubectl_fails && kubectl.succeeded), "{words}: {kubectl:?}");
    }
    Ok(())
}
