"""Follows the commands of docs/flyte.md there and back, with Flyte's real chart and with work running."""

import json
import os
import re
import shutil
import subprocess

import flyte
import jobs
from flyte.models import ActionPhase
from rig import (
    FLYTE_DIR,
    REPOSITORY,
    answers,
    connect,
    eventually,
    get,
    is_running,
    kubectl,
    load_image,
    shell,
    static_program,
    status_of,
)

NODE_IP = os.environ.get("NODE_IP")
CHART = FLYTE_DIR / "charts/flyte-binary"


def documented(page, words):
    """Runs the block of commands in a page of the manual that has these words."""
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    commands = next(block for block in blocks if words in block)
    variables = {**os.environ, "REGISTRY": "testbed.invalid", "FLYTE_CHART": str(CHART)}
    return shell("bash", "-euo", "pipefail", "-c", commands, cwd=REPOSITORY, env=variables)


def install_flyte():
    load_image("testbed.invalid/flyte:1", {"bin/flyte": static_program("flyte-manager")})
    shutil.copytree(os.environ["FLYTE_CHARTS"], CHART.parent)
    shell("helm", "dependency", "build", "--skip-refresh", CHART)
    endpoint, image = f"http://{NODE_IP}:8333", {"repository": "busybox", "tag": "1.35"}
    store = {"FLYTE_AWS_ENDPOINT": endpoint, "FLYTE_AWS_ACCESS_KEY_ID": "key", "FLYTE_AWS_SECRET_ACCESS_KEY": "secret"}
    of_the_tasks = {
        **store,
        "_U_EP_OVERRIDE": "flyte-binary-http.flyte:8090",
        "_U_INSECURE": "true",
        "_U_USE_ACTIONS": "1",
        "FLYTE_DISABLE_SENTRY": "true",
    }
    s3 = {"endpoint": endpoint, "disableSSL": True, "authType": "accesskey", "accessKey": "key", "secretKey": "secret"}
    k8s = {
        "default-pod-template-name": "default",
        "default-env-vars": [{name: value} for name, value in of_the_tasks.items()],
    }
    values = {
        "flyteconnector": {"enabled": False},
        "console": {"replicaCount": 0},
        "configuration": {
            "database": {"postgres": {"host": NODE_IP, "password": "unused"}},
            "storage": {"metadataContainer": "flyte-data", "providerConfig": {"s3": s3}},
            "inline": {"plugins": {"k8s": k8s}},
        },
        "deployment": {
            "image": {"repository": "testbed.invalid/flyte", "tag": "1"},
            "command": ["/bin/flyte"],
            "extraEnvVars": [{"name": "FLYTE_DISABLE_SENTRY", "value": "true"}],
            "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 1},
            "waitForDB": {"image": image, "command": ["true"]},
        },
    }
    # The test cluster checks who may set blockOwnerDeletion, which Flyte's role does not allow for.
    rules = [{"apiGroups": ["*"], "resources": ["*/finalizers"], "verbs": ["update"]}]
    kubectl(
        "create -f -",
        json.dumps(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRole",
                "metadata": {"name": "owner"},
                "rules": rules,
            }
        ),
    )
    kubectl("create clusterrolebinding owner --clusterrole=owner --serviceaccount=flyte:flyte-binary")
    shell("helm", "install", "flyte-binary", CHART, "-n", "flyte", "--wait", "-f", "-", stdin=json.dumps(values))
    address = get("service flyte-binary-http")["spec"]["clusterIP"]
    settings = FLYTE_DIR / "sdk.yaml"
    settings.write_text(settings.read_text().replace("127.0.0.1", address))
    return lambda: eventually(lambda: answers(f"http://{address}:8090/readyz"))


def load_our_image():
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", os.environ["OPERATOR"]], text=True))
    files = {"taskaction-operator": os.environ["OPERATOR"], **{path.lstrip("/"): path for path in libraries}}
    files["kubectl-taskaction"] = os.path.join(os.path.dirname(os.environ["OPERATOR"]), "kubectl-taskaction")
    files["etc/ssl/certs/ca-certificates.crt"] = "/etc/ssl/certs/ca-certificates.crt"
    version = shell(os.environ["OPERATOR"], "--version").split()[-1]
    load_image(f"testbed.invalid/taskaction-operator:{version}", files, entrypoint="/taskaction-operator")


def start_waiter(name):
    run = flyte.with_runcontext(name=name).run(jobs.waits_for_a_file)
    eventually(lambda: is_running(f"{name}-a0"))
    return run, get(f"pod {name}-a0-0")["metadata"]["uid"]


def finish(run, pod_uid):
    assert [pod["metadata"]["uid"] for pod in get(f"pods -l run={run.name}")["items"]] == [pod_uid]
    kubectl(f"exec {run.name}-a0-0 -- touch /tmp/go")
    run.wait(quiet=True)
    assert (run.phase, run.outputs()[0]) == (ActionPhase.SUCCEEDED, "done")


def test_there_and_back_with_work_running():
    await_flyte = install_flyte()
    load_our_image()
    await_flyte()
    connect()
    before, throughout = start_waiter("before"), start_waiter("throughout")
    assert "attemptHistory" not in status_of("before-a0")

    documented("flyte.md", "without-taskaction-crd")
    documented("flyte.md", "helm install taskaction-operator")
    await_flyte()
    eventually(lambda: "attemptHistory" in status_of("before-a0"))
    finish(*before)
    during = start_waiter("during")
    assert "attemptHistory" in status_of("during-a0")
    log = kubectl("logs --tail=-1 -l app.kubernetes.io/name=taskaction-operator")
    assert '"WARN"' not in log, log

    assert documented("flyte.md", "unknown workload") == ""
    documented("flyte.md", "helm uninstall taskaction-operator")
    documented("install.md", "taskaction release")
    documented("flyte.md", "leaderElect=false")
    await_flyte()
    finish(*during)
    finish(*throughout)
    finish(*start_waiter("after"))
    assert "attemptHistory" not in status_of("after-a0")
