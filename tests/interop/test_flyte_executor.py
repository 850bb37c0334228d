"""Puts the same tasks through Flyte's executor and ours, and compares their Pods and events field by field."""

import fnmatch
import json
import os
import re

import flyte
import flyte.remote
import jobs
import pytest
from flyte.extras import ContainerTask
from flyteidl2.workflow.run_definition_pb2 import ActionEvent
from google.protobuf.json_format import MessageToDict
from kubernetes.client import V1Container, V1PodSpec, V1Toleration
from rig import (
    FLYTE_DIR,
    connect,
    eventually,
    flytes_executor,
    get,
    kubectl,
    load_image,
    our_executor,
    shell,
    static_program,
    status_of,
)

# Every pattern here has its reason under "Differences" in docs/flyte.md.
KNOWN_POD_DIFFERENCES = [
    "/metadata/*/taskaction.flyte.org/*",
    "/metadata/annotations/karpenter.sh/do-not-disrupt",
    "/metadata/annotations/*/safe-to-evict",
    "/metadata/annotations/primary_container_name",
    "/spec/activeDeadlineSeconds",
    "*/env/TASKACTION_*",
    "/spec/containers/side/resources/*",
    "/spec/initContainers/flyte-copilot-uploader/args/2",
]
KNOWN_EVENT_DIFFERENCES = [
    "*/clusterEvents/*",
    "*/version",
    "/INITIALIZING/logInfo/*",
    "*/containerEndTime",
    "/FAILED/errorInfo/code",
]
# A phase that lasts under a second may have no event.
BRIEF_PHASES = {"QUEUED", "INITIALIZING"}


def pod_with(*others):
    spec = V1PodSpec(
        containers=[V1Container(name="primary"), *others], tolerations=[V1Toleration(key="own", operator="Exists")]
    )
    return flyte.PodTemplate(pod_spec=spec, labels={"from": "task"}, annotations={"from": "task"})


RAW = ContainerTask(
    name="raw",
    image="busybox:1.35",
    inputs={"x": int},
    outputs={"y": int},
    command=["sh", "-c", "echo $(({{.inputs.x}} + 1)) > /var/outputs/y"],
    resources=flyte.Resources(cpu="10m", memory="64Mi"),
)
flyte.TaskEnvironment.from_task("raw", RAW)
double = jobs.double.override
# The task, its arguments, the run's settings, and whether a node can run it.
CASES = {
    "plain": (jobs.double, [1], {"env_vars": {"A": "b"}, "labels": {"team": "ml"}}, True),
    "raises": (jobs.raises, [], {}, True),
    "resources": (
        double(resources=flyte.Resources(cpu=(900, 1000), memory="1Gi", disk="2Gi", shm="auto")),
        [1],
        {},
        False,
    ),
    "gpu": (double(resources=flyte.Resources(gpu="A100:2")), [1], {}, False),
    "partition": (double(resources=flyte.Resources(gpu=flyte.GPU("A100", 1, partition="1g.5gb"))), [1], {}, False),
    "named-template": (double(pod_template="gated"), [1], {}, False),
    "own-template": (double(pod_template=pod_with()), [1], {}, True),
    "sidecar": (
        double(pod_template=pod_with(V1Container(name="side", image="busybox:1.35", command=["sleep", "25"]))),
        [1],
        {},
        True,
    ),
    "secret": (jobs.reads_secret, [], {}, True),
    "raw": (RAW, [1], {}, True),
    "interruptible": (jobs.double, [1], {"interruptible": True}, True),
    "cached": (jobs.cached, [1], {}, True),
}


def flattened(value, path=""):
    """Each leaf by its path. A list whose items have names is keyed by those, the last of a name winning."""
    if isinstance(value, list) and value and all(isinstance(item, dict) and "name" in item for item in value):
        value = {item["name"]: item for item in value}
    elif isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {leaf: it for key, item in value.items() for leaf, it in flattened(item, f"{path}/{key}").items()}


def comparable(value, run):
    """Without what differs between any two runs: their names, shards, UIDs and times."""
    text = json.dumps(value).replace(run, "RUN")
    for pattern, word in [
        (r"flyte-data/\w\w/", "flyte-data/SHARD/"),
        (r"offloaded-inputs/[\w-]+", "offloaded-inputs/DIGEST"),
        (r"kube-api-access-\w+", "kube-api-access"),
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)", "TIME"),
    ]:
        text = re.sub(pattern, word, text)
    return flattened(json.loads(text))


def differences(theirs, ours, known):
    """Where two results of `comparable` differ, except at paths that match a `known` pattern."""
    return [
        f"{path}: Flyte has {theirs.get(path)!r}, and we have {ours.get(path)!r}"
        for path in sorted(theirs.keys() | ours.keys())
        if theirs.get(path) != ours.get(path) and not any(fnmatch.fnmatch(path, pattern) for pattern in known)
    ]


def last_event_of_each_phase(run):
    query = f"select encode(info, 'hex') from action_events where run_name = '{run}' order by version"
    rows = shell("psql", "-At", "-h", os.environ["NODE_IP"], "-U", "postgres", "flyte", "-c", query).split()
    events = (MessageToDict(ActionEvent.FromString(bytes.fromhex(row))) for row in rows)
    return {event["phase"].removeprefix("ACTION_PHASE_"): event for event in events}


def observe(prefix):
    runs = {
        name: flyte.with_runcontext(name=f"{prefix}-{name}", **settings).run(
            task, *([len(prefix)] if name == "cached" else arguments)
        )
        for name, (task, arguments, settings, _) in CASES.items()
    }
    seen = {}
    for name, run in runs.items():
        pod = eventually(lambda run=run: get(f"pod {run.name}-a0-0"))
        events = {}
        if CASES[name][-1]:
            run.wait(quiet=True)
            assert status_of(f"{run.name}-a0")["pluginPhase"] == (
                "PhasePermanentFailure" if name == "raises" else "PhaseSuccess"
            ), name
            events = last_event_of_each_phase(run.name)
        else:
            run.abort()
        pod["spec"].pop("nodeName", None)
        kept = {field: pod["metadata"].get(field) for field in ("name", "labels", "annotations", "ownerReferences")}
        seen[name] = (comparable({"metadata": kept, "spec": pod["spec"]}, run.name), comparable(events, run.name))
    assert runs["raw"].outputs()[0] == 2
    return seen


@pytest.fixture(scope="module")
def both():
    connect()
    load_image("testbed.invalid/copilot:1", {"bin/flyte-copilot": static_program("flyte-copilot")})
    storage = re.search(r"^storage:\n(  .*\n)+", (FLYTE_DIR / "flyte.yaml").read_text(), re.MULTILINE)[0]
    kubectl("create secret generic copilot-storage --from-file=storage.yaml=/dev/stdin", storage)
    spec = {
        "schedulingGates": [{"name": "example.com/never"}],
        "containers": [{"name": "default", "image": "none", "workingDir": "/"}],
    }
    template = {"metadata": {"labels": {"from": "template"}}, "spec": spec}
    kubectl(
        "create -f -",
        json.dumps({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "gated"}, "template": template}),
    )
    flyte.remote.Secret.create("token", "7654321")
    with flytes_executor():
        theirs = observe("theirs")
    with our_executor():
        return theirs, observe("ours")


def is_of_a_skipped_phase(path, *sides):
    phase = path.split("/")[1]
    return phase in BRIEF_PHASES and any(f"/{phase}/phase" not in side for side in sides)


@pytest.mark.parametrize(
    ("part", "known"), [(0, KNOWN_POD_DIFFERENCES), (1, KNOWN_EVENT_DIFFERENCES)], ids=["pods", "events"]
)
def test_every_difference_is_known(both, part, known):
    found = [
        (path, f"{name} {path}: Flyte has {theirs.get(path)!r}, and we have {ours.get(path)!r}")
        for name in CASES
        for theirs, ours in [(both[0][name][part], both[1][name][part])]
        for path in sorted(theirs.keys() | ours.keys())
        if theirs.get(path) != ours.get(path) and not is_of_a_skipped_phase(path, theirs, ours)
    ]
    unknown = [line for path, line in found if not any(fnmatch.fnmatch(path, pattern) for pattern in known)]
    assert not unknown, "\n".join(unknown)
