"""Runs the engines' real operators on the node, each with its admission webhooks."""

import contextlib
import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from rig import answers, eventually, kubectl, make_certificate, shell

SPARK_HOME = Path(sysconfig.get_path("purelib"), "pyspark")
JAVA_HOME = Path(os.environ["FLYTE_SDK"], "lib/jvm")
KOPF = str(Path(os.environ["FLYTE_SDK"], "bin/kopf"))
PROGRAMS = {
    "dask": KOPF,
    "clustered": "jobset",
    "pytorch": "training-operator",
    "ray": "kuberay-operator",
    "spark": "spark-operator",
}


def create(*objects):
    shell("kubectl", "apply", "-f", "-", stdin="".join(json.dumps(it) for it in objects))


def webhook(kind, name, resource, client, **fields):
    """A Mutating or Validating configuration for one `resource`, which is a group, a version and a plural."""
    group, version, plural = resource
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": ["CREATE", "UPDATE"]}
    hook = {"name": "engine.testbed.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": f"{kind}WebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [hook | {"rules": [rule], "clientConfig": client, **fields}],
    }


def job_set(folder, start):
    authority = make_certificate(folder)
    settings = {
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "webhook": {"port": 9454, "certDir": str(folder)},
        "metrics": {"bindAddress": "0", "certDir": str(folder)},
        "health": {"healthProbeBindAddress": "127.0.0.1:8101"},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    start(8101, "jobset", f"--config={folder}/config.yaml", "--metrics-bind-address=0")
    for kind, verb in [("Mutating", "mutate"), ("Validating", "validate")]:
        client = {"url": f"https://127.0.0.1:9454/{verb}-jobset-x-k8s-io-v1alpha2-jobset", "caBundle": authority}
        create(webhook(kind, "jobset", ("jobset.x-k8s.io", "v1alpha2", "jobsets"), client))


def training_operator(folder, start):
    client = {"url": "https://127.0.0.1:9455/validate-kubeflow-org-v1-pytorchjob", "caBundle": make_certificate(folder)}
    # It fills this Secret, and waits for certificates in a fixed folder. It gets ours, in a /tmp of its own.
    shell("kubectl", "create", "namespace", "kubeflow")
    shell("kubectl", "create", "--namespace=kubeflow", "secret", "generic", "training-operator-webhook-cert")
    kubeconfig = shell("kubectl", "config", "view", "--flatten", "--raw")
    Path("/run/training-operator").mkdir()
    Path("/run/training-operator/kubeconfig").write_text(kubeconfig)
    # Its own wait for the master needs Alpine's nslookup.
    wait = {
        "name": "wait",
        "image": "busybox:1.35",
        "command": ["sh", "-c", "until ping -c1 {{.MasterAddr}}; do sleep 1; done"],
    }
    Path("/run/training-operator/wait.yaml").write_text(json.dumps([wait]))
    shutil.copy(shutil.which("training-operator"), "/run/training-operator/program")
    shutil.copytree(folder, "/run/training-operator/k8s-webhook-server/serving-certs")
    flags = "--enable-scheme=pytorchjob --webhook-server-port=9455 --metrics-bind-address=0"
    flags += " --pytorch-init-container-template-file=/tmp/wait.yaml"
    command = f"/tmp/program --kubeconfig=/tmp/kubeconfig --health-probe-bind-address=127.0.0.1:8102 {flags}"
    start(8102, "unshare", "--mount", "sh", "-c", f"mount --bind /run/training-operator /tmp && exec {command}")
    create(webhook("Validating", "pytorch", ("kubeflow.org", "v1", "pytorchjobs"), client))


def kuberay(folder, start):
    # It reaches Ray's dashboard by the name of a Service, so it gets the cluster's DNS.
    (folder / "resolv.conf").write_text(f"nameserver {os.environ['NODE_IP']}\n")
    flags = "--health-probe-bind-address=127.0.0.1:8103 --enable-leader-election=false --metrics-addr=0"
    command = f"mount --bind {folder}/resolv.conf /etc/resolv.conf && exec kuberay-operator {flags}"
    start(8103, "unshare", "--mount", "sh", "-c", command)


def spark_operator(folder, start):
    kubectl("create serviceaccount spark")
    kubectl("create rolebinding spark --clusterrole=edit --serviceaccount=flyte:spark")
    # The webhook makes its own certificate, for the name of a Service, and puts it in these configurations.
    port, node = {"name": "https", "port": 9456}, os.environ["NODE_IP"]
    metadata = {"name": "spark", "namespace": "flyte", "labels": {"kubernetes.io/service-name": "spark"}}
    create(
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [port]}},
        {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4"}
        | {"ports": [port], "endpoints": [{"addresses": [node], "conditions": {"ready": True}}]},
    )

    def client(path):
        return {"service": {"namespace": "flyte", "name": "spark", "port": 9456, "path": path}}

    applications, path = ("sparkoperator.k8s.io", "v1beta2", "sparkapplications"), "sparkoperator-k8s-io-v1beta2"
    mutating = webhook("Mutating", "spark", applications, client(f"/mutate-{path}-sparkapplication"))
    selector = {"matchLabels": {"sparkoperator.k8s.io/launched-by-spark-operator": "true"}}
    (for_pods,) = webhook("", "", ("", "v1", "pods"), client("/mutate--v1-pod"), objectSelector=selector)["webhooks"]
    for_pods["rules"][0]["operations"] = ["CREATE"]
    mutating["webhooks"].append(for_pods | {"name": "pods.testbed.invalid"})
    create(mutating, webhook("Validating", "spark", applications, client(f"/validate-{path}-sparkapplication")))
    flags = (
        f"--webhook-port=9456 --webhook-cert-dir={folder} --mutating-webhook-name=spark --validating-webhook-name=spark "
        "--webhook-svc-name=spark --webhook-svc-namespace=flyte --webhook-secret-name=spark --webhook-secret-namespace=flyte"
    )
    start(8104, "spark-operator", "webhook", "start", "--health-probe-bind-address=127.0.0.1:8104", *flags.split())
    environment = {"SPARK_HOME": SPARK_HOME, "JAVA_HOME": JAVA_HOME, "SPARK_LOCAL_IP": node}
    environment |= {"KUBERNETES_SERVICE_HOST": node, "KUBERNETES_SERVICE_PORT": "443"}
    flags = "--health-probe-bind-address=127.0.0.1:8105 --namespaces=flyte"
    start(8105, "spark-operator", "controller", "start", *flags.split(), environment=environment)


def dask_operator(_folder, start):
    package = Path(sysconfig.get_path("purelib"), "dask_kubernetes")
    kubectl(f"apply --server-side -f {package}/operator/deployment/helm/dask-kubernetes-operator/crds")
    flags = "--standalone --namespace=flyte --liveness=http://127.0.0.1:8106/readyz"
    start(8106, KOPF, "run", "-m", "dask_kubernetes.operator.controller", *flags.split())


STARTERS = {
    "clustered": job_set,
    "dask": dask_operator,
    "pytorch": training_operator,
    "ray": kuberay,
    "spark": spark_operator,
}


@contextlib.contextmanager
def running(engine):
    if not shutil.which(PROGRAMS[engine]):
        pytest.skip(f"it needs {PROGRAMS[engine]} on PATH")
    folder = Path(os.environ["TESTBED"], engine)
    folder.mkdir()
    with contextlib.ExitStack() as programs:

        def start(probe_port, *command, environment=None):
            log = programs.enter_context(open(folder.with_suffix(".log"), "a"))
            program = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (environment or {}))
            programs.callback(program.kill)
            eventually(lambda: answers(f"http://127.0.0.1:{probe_port}/readyz") or program.poll())
            assert program.poll() is None, folder.with_suffix(".log").read_text()[-3000:]

        STARTERS[engine](folder, start)
        yield
