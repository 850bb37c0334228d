"""Every engine at once on three nodes, of which one is lost, with the operator up and with it down.

With CAPTURE set to a folder, what the engines wrote is saved there.
"""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import engine_examples
import engine_operators
import pytest
from engine_examples import KINDS, pod_specs
from engine_operators import create
from recording import Recording
from rig import HERE, REPOSITORY, eventually, get, kubectl, operator_with, shell, status_of

TESTBED = Path(os.environ["TESTBED"])
HOST = TESTBED / "host"
ENGINES = [engine for engine in KINDS if shutil.which(engine_operators.PROGRAMS[engine])]
GANGS = ("clustered", "pytorch")
# Each engine has its leading Pod on node-1, and a worker on node-2.
ROUNDS = [(trouble, operator) for trouble in ("worker-drained", "leader-died") for operator in ("up", "down")]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    shell("kubectl", "create", "namespace", "flyte")
    kubectl(f"apply -f {REPOSITORY}/crds")
    (TESTBED / "operator.yaml").write_text(json.dumps({"allowedKinds": engine_examples.install()}))
    HOST.mkdir()
    shutil.copy(HERE / "long_tasks.py", HOST)
    with contextlib.ExitStack() as operators:
        for engine in ENGINES:
            operators.enter_context(engine_operators.running(engine))
        yield


def our_operator():
    return operator_with(TESTBED, f"--config={TESTBED}/operator.yaml", "--system-failure-backoff=1s")


def lent():
    folders = {path: path for path in ("/usr", "/lib", "/lib64", sys.prefix)} | {"/host": str(HOST)}
    volumes = [{"name": f"v{number}", "hostPath": {"path": path}} for number, path in enumerate(folders.values())]
    mounts = [{"name": f"v{n}", "mountPath": path, "readOnly": path != "/host"} for n, path in enumerate(folders)]
    container = {"volumeMounts": mounts, "env": [{"name": "PATH", "value": f"{sys.prefix}/bin:/usr/bin:/bin"}]}
    spec = {"volumes": volumes, "containers": [container]}
    engine_examples.lend_java(spec)
    return spec


def prefer(node, *parts):
    preference = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    terms = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "preference": preference}]}
    for pod in pod_specs(list(parts)):
        pod |= {"affinity": {"nodeAffinity": terms}, "terminationGracePeriodSeconds": 1}


def long_task(engine):
    action = json.loads(json.dumps(engine_examples.example(engine, engine, lent())))
    spec = action["spec"]["resource"]["manifest"]["spec"]
    command = ["python", "/host/long_tasks.py", engine]
    if engine == "clustered":
        (pod,) = pod_specs(spec)
        ranks = "RANK=$JOB_COMPLETION_INDEX WORLD_SIZE=2 MASTER_ADDR=${HOSTNAME%-*}-0.${HOSTNAME%-workers-*} MASTER_PORT=29500"
        pod["containers"][0]["command"] = ["sh", "-c", f"{ranks} exec {' '.join(command)}"]
        peers = {"matchLabels": {"taskaction.flyte.org/name": engine}}
        apart = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": peers}]
        pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
        pod["terminationGracePeriodSeconds"] = 1
        return action
    if engine == "pytorch":
        leaders, worker = spec["pytorchReplicaSpecs"].values()
        for pod in pod_specs(spec):
            pod["containers"][0]["command"] = command
    elif engine == "dask":
        spec["job"]["spec"]["containers"][0]["command"] = command
        leaders, worker = [spec["job"], spec["cluster"]["spec"]["scheduler"]], spec["cluster"]["spec"]["worker"]
    elif engine == "ray":
        spec["entrypoint"] = " ".join(command)
        head = spec["rayClusterSpec"]["headGroupSpec"]
        # KubeRay's own liveness probe is too impatient for five engines on a small machine.
        passes = {"exec": {"command": ["true"]}, "timeoutSeconds": 60}
        head["template"]["spec"]["containers"][0]["livenessProbe"] = passes
        worker = json.loads(json.dumps(head)) | {
            "groupName": "small",
            "replicas": 1,
            "minReplicas": 1,
            "maxReplicas": 1,
        }
        head["rayStartParams"]["num-cpus"] = "0"
        spec["rayClusterSpec"]["workerGroupSpecs"] = [worker]
        leaders = [head, spec["submitterPodTemplate"]]
    else:
        spec |= {"mainApplicationFile": "local:///host/long_tasks.py", "arguments": [engine]}
        leaders, worker = spec["driver"], spec["executor"]
    prefer("node-1", leaders)
    prefer("node-2", worker)
    return action


def machine(verb, node):
    shell(REPOSITORY / "tests/cluster/machine", verb, node)


def pods_on(node):
    return (get(f"pods --field-selector=spec.nodeName={node}") or {}).get("items")


def has_ended(action):
    return status_of(action).get("pluginPhase") in ("PhaseSuccess", "PhasePermanentFailure")


@contextlib.contextmanager
def leaving_nothing():
    try:
        yield
    except BaseException:
        print(kubectl("get taskactions,pods -o wide"), (TESTBED / "operator.log").read_text()[-3000:])
        raise
    finally:
        with our_operator():
            kubectl("delete taskactions,resourcequotas --all --timeout=200s")
            eventually(lambda: not (get("pods") or {}).get("items"))
        for note in [HOST / "go", *HOST.glob("*.started")]:
            note.unlink(missing_ok=True)


@pytest.fixture(scope="module", params=ROUNDS, ids="-".join)
def after_trouble(request):
    """The trouble, and the status of each engine's action at its end."""
    trouble, operator = request.param
    node = "node-2" if trouble == "worker-drained" else "node-1"
    with leaving_nothing(), Recording().of(ENGINES) as recording, contextlib.ExitStack() as running:
        kubectl("cordon node-3")
        running.enter_context(our_operator())
        for engine in reversed(ENGINES):
            create(long_task(engine))
            eventually(lambda it=engine: (HOST / f"{it}.started").exists() or has_ended(it))
            eventually(lambda it=engine: status_of(it).get("pluginPhase") == "PhaseRunning")
        kubectl("uncordon node-3")
        assert {pod["metadata"]["labels"]["taskaction.flyte.org/name"] for pod in pods_on(node)} == set(ENGINES)
        if operator == "down":
            running.close()
            recording.mark("down")
        if trouble == "worker-drained":
            kubectl(f"drain {node} --force --delete-emptydir-data")
        else:
            machine("power-off", node)
            kubectl(f"delete node {node}")
        eventually(lambda: not pods_on(node))
        (HOST / "go").touch()
        if operator == "down":
            for engine in set(GANGS) & set(ENGINES):
                eventually(
                    lambda it=engine: '"Failed"' in json.dumps(get(f"{KINDS[it][1]} {it}-0")["status"]["conditions"])
                )
            recording.mark("up")
            running.enter_context(our_operator())
        try:
            for engine in ENGINES:
                eventually(lambda it=engine: has_ended(it))
        finally:
            for engine in ENGINES if os.environ.get("CAPTURE") else []:
                recording.save(engine, Path(os.environ["CAPTURE"], f"{engine}-{trouble}-{operator}.jsonl"))
            machine("boot", node)
            kubectl(f"uncordon {node}")
        statuses = {engine: status_of(engine) for engine in ENGINES}
    return trouble, statuses


def needs(engine):
    if engine not in ENGINES:
        pytest.skip(f"it needs {engine_operators.PROGRAMS[engine]} on PATH")


@pytest.mark.parametrize("engine", KINDS)
def test_a_lost_node_spends_no_retry(engine, after_trouble):
    needs(engine)
    trouble, statuses = after_trouble
    status = statuses[engine]
    # The others replace a worker by themselves.
    relaunches = int(engine in GANGS or trouble == "leader-died")
    outcome = (status["pluginPhase"], status["attempts"], status.get("relaunches", 0))
    assert outcome == ("PhaseSuccess", 1, relaunches), json.dumps(status["attemptHistory"])


@pytest.mark.parametrize(("engine", "pods"), [("spark", 1), ("ray", 2)])
def test_a_quota_that_refuses_a_driver_or_a_worker_is_a_wait(engine, pods):
    needs(engine)
    with leaving_nothing(), our_operator():
        (HOST / "go").touch()
        kubectl(f"create quota team --hard=pods={pods}")
        eventually(lambda: get("quota team").get("status", {}).get("used"))
        kubectl('run occupant --image=none --overrides={"spec":{"schedulingGates":[{"name":"held"}]}}')
        create(long_task(engine))
        eventually(lambda: status_of(engine).get("waiting", {}).get("cause") == "Quota" or has_ended(engine))
        kubectl("delete quota/team pod/occupant")
        eventually(lambda: has_ended(engine))
        status = status_of(engine)
        assert (status["pluginPhase"], status["attempts"], status.get("relaunches", 0)) == ("PhaseSuccess", 1, 0), (
            status
        )


def test_a_ray_head_that_is_killed_for_memory_fails_the_attempt():
    needs("ray")
    action = engine_examples.example("ray", "ray", lent())
    spec = action["spec"]["resource"]["manifest"]["spec"]
    # Under cgroup v1 the kernel kills one process, so the job does what it would do to the rest under v2.
    spec["entrypoint"] = "sh -c 'tail /dev/zero; pkill -9 raylet; sleep 600'"
    (head,) = pod_specs(spec["rayClusterSpec"])
    # Ray's own monitor would end the job before the kernel does.
    head["containers"][0]["env"] = [
        *head["containers"][0]["env"],
        {"name": "RAY_memory_monitor_refresh_ms", "value": "0"},
    ]
    head["containers"][0]["resources"] = {"limits": {"memory": "2500Mi"}}
    with leaving_nothing(), our_operator():
        create(action)
        eventually(lambda: has_ended("ray"))
        error = status_of("ray")["errorState"]
        assert (error["code"], error.get("cause")) == ("WorkloadFailed", "OOMKilled"), error
