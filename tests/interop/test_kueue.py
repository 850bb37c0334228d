"""A Pod, a Job and an array in a queue of the real Kueue. With CAPTURE set to a folder, the pre-empted Pod's versions are saved there."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from neighbours import get, install_crds, kubectl, until
from rig import REPOSITORY, answers, eventually, make_certificate

FOLDER = Path(os.environ["TESTBED"], "kueue")
MANIFESTS = Path(os.environ["KUEUE_MANIFESTS"])
GROUP = "kueue.x-k8s.io"


def webhooks(authority):
    """Kueue runs on the node, so its webhooks are given by URL."""
    for configuration in yaml.safe_load_all((MANIFESTS / "webhook/manifests.yaml").read_text()):
        configuration["webhooks"] = [
            it for it in configuration["webhooks"] if it["rules"][0]["apiGroups"][0] in ("", "batch", GROUP)
        ]
        for webhook in configuration["webhooks"]:
            webhook["clientConfig"] = {
                "url": f"https://127.0.0.1:9443{webhook['clientConfig']['service']['path']}",
                "caBundle": authority,
            }
        yield configuration


def queues():
    """One queue with room for one task, in which a higher priority pre-empts."""
    room = {
        "coveredResources": ["cpu"],
        "flavors": [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": "250m"}]}],
    }
    for kind, name, fields in [
        ("ResourceFlavor", "any", {}),
        (
            "ClusterQueue",
            "all",
            {
                "spec": {
                    "namespaceSelector": {},
                    "preemption": {"withinClusterQueue": "LowerPriority"},
                    "resourceGroups": [room],
                }
            },
        ),
        ("LocalQueue", "team", {"spec": {"clusterQueue": "all"}}),
        ("WorkloadPriorityClass", "urgent", {"value": 100}),
    ]:
        yield {"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture(scope="module", autouse=True)
def kueue_and_the_operator():
    FOLDER.mkdir()
    authority = make_certificate(FOLDER)
    install_crds(MANIFESTS / "crd/bases", REPOSITORY / "crds")
    kubectl("create namespace kueue-system")
    settings = {
        "apiVersion": f"config.{GROUP}/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "127.0.0.1:8081"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": 9443, "certDir": str(FOLDER)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "featureGates": {"VisibilityOnDemand": False},
        "integrations": {"frameworks": ["batch/job", "pod"]},
    }
    (FOLDER / "config.yaml").write_text(json.dumps(settings))
    with open(FOLDER / "log", "w") as log:
        # Kueue insists on certificates under /etc, so it gets an /etc of its own.
        own_etc = f"mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && ln -s {FOLDER} /etc/kueue/metrics/certs"
        commands = [
            ["unshare", "--mount", "sh", "-c", f"{own_etc} && exec kueue --config={FOLDER}/config.yaml"],
            [os.environ["OPERATOR"], "--http-addr=127.0.0.1:8070"],
        ]
        programs = [subprocess.Popen(command, stderr=log) for command in commands]
    eventually(lambda: answers("http://127.0.0.1:8081/readyz") or programs[0].poll())
    assert programs[0].poll() is None, (FOLDER / "log").read_text()[-3000:]
    kubectl("create -f -", *webhooks(authority))
    kubectl("create -f -", *queues())
    yield
    for program in programs:
        program.kill()


def submit(name, kind, **labels):
    action = yaml.safe_load((REPOSITORY / "examples/recipes/kueue.yaml").read_text())
    action["metadata"] |= {
        "name": name,
        "labels": action["metadata"]["labels"] | {f"{GROUP}/{key.replace('_', '-')}": it for key, it in labels.items()},
    }
    template = action["spec"]["template"]
    template["spec"]["containers"][0]["command"] = [
        "sh",
        "-c",
        "trap 'exit 0' TERM; until [ -e /tmp/go ]; do sleep 0.2; done",
    ]
    if kind == "job":
        template["spec"]["restartPolicy"] = "Never"
        action["spec"] = {
            "resource": {
                "manifest": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "template": template}}
            }
        }
    if kind == "array":
        action["spec"]["array"] = {"count": 2}
    kubectl("create -f -", action)


def reaches(name, phase, cause=None):
    def probe():
        status = json.loads(kubectl(f"get taskaction {name} -o json"))["status"]
        assert "errorState" not in status, status
        return (status.get("pluginPhase"), status.get("waiting", {}).get("cause")) == (
            f"Phase{phase}",
            cause,
        ) and status

    return eventually(probe)


def finish(name):
    reaches(name, "Running")
    pods = until(
        f"pods -l taskaction.flyte.org/name={name} --field-selector=status.phase=Running", lambda it: it["items"]
    )
    kubectl(f"exec {pods['items'][0]['metadata']['name']} -- touch /tmp/go")
    return reaches(name, "Success")


def test_the_recipe():
    kubectl(f"apply -f {REPOSITORY}/examples/recipes/kueue.yaml")
    reaches("queued", "Success")
    assert "pod-queued-0" in kubectl("get workloads -o name")


@pytest.mark.parametrize(("kind", "cause"), [("pod", "Gated"), ("job", "Suspended")])
def test_admitted_held_pre_empted_and_admitted_again(kind, cause):
    first, second, urgent = (f"{name}-{kind}" for name in ("first", "second", "urgent"))
    watch = [
        "kubectl",
        "get",
        "pods",
        "--watch",
        "-o",
        'jsonpath={}{"\\n"}',
        f"--field-selector=metadata.name={first}-0",
    ]
    with open(FOLDER / "versions", "w") as versions, subprocess.Popen(watch, stdout=versions) as recorder:
        try:
            submit(first, kind)
            reaches(first, "Running")
            submit(second, kind)
            reaches(second, "Queued", cause)
            submit(urgent, kind, priority_class="urgent")
            reaches(first, "Queued", cause)
        finally:
            recorder.kill()
    kubectl(f"delete taskaction {second}")
    finish(urgent)
    status = finish(first)
    assert (status["attempts"], status["systemFailures"], status.get("relaunches", 0)) == (1, 0, 0)
    if kind == "pod" and "CAPTURE" in os.environ:
        save([json.loads(line) for line in (FOLDER / "versions").read_text().splitlines()])


def test_an_arrays_items_are_admitted_in_turn_and_a_pre_empted_one_spends_nothing():
    def running_item():
        selector = "-l taskaction.flyte.org/name!=urgent --field-selector=status.phase=Running"
        pods = until(
            f"pods {selector}", lambda it: it["items"] and "deletionTimestamp" not in it["items"][0]["metadata"]
        )
        assert len(pods["items"]) == 1
        return pods["items"][0]["metadata"]["name"]

    submit("items", "array")
    pre_empted = running_item()
    submit("urgent", "pod", priority_class="urgent")
    finish("urgent")
    for _ in range(2):
        pod = running_item()
        assert pod != pre_empted
        kubectl(f"exec {pod} -- touch /tmp/go")
        until(f"pod {pod}", lambda it: it.get("status", {}).get("phase") != "Running")
    reaches("items", "Success")
    children = [it["status"] for it in get("taskactions -l taskaction.flyte.org/array=items")["items"]]
    assert sorted(len(it["attemptHistory"]) for it in children) == [1, 2]
    assert [(it["attempts"], it["systemFailures"], it.get("relaunches", 0)) for it in children] == [(1, 0, 0)] * 2


def save(pods):
    for pod in pods:
        pod["metadata"] = {
            key: it
            for key, it in pod["metadata"].items()
            if key in ("name", "generation", "creationTimestamp", "deletionTimestamp")
        }
        pod["spec"] = {
            key: it for key, it in pod["spec"].items() if key in ("nodeName", "restartPolicy", "schedulingGates")
        }
        pod["spec"]["containers"] = [{"name": "main"}]
    lines = dict.fromkeys(json.dumps(pod, separators=(",", ":")) + "\n" for pod in pods)
    Path(os.environ["CAPTURE"], "kueue-gated.jsonl").write_text(next(iter(lines)))
    Path(os.environ["CAPTURE"], "kueue-preempted.jsonl").write_text("".join(lines))
