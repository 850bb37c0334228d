"""Ray, Spark, PyTorch and clustered tasks under their real operators, from Flyte's SDK and as plain actions.

With CAPTURE set to a folder, the SDK's templates and the statuses that the operators write are saved there.
"""

import base64
import contextlib
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import engine_examples
import engine_operators
import flyte
import pytest
from engine_examples import KINDS
from engine_operators import create
from flyte.models import ActionPhase
from flyteidl2.core.tasks_pb2 import TaskTemplate
from google.protobuf import text_format
from rig import (
    FLYTE_DIR,
    connect,
    eventually,
    flytes_executor,
    get,
    is_running,
    kubectl,
    our_executor,
    shell,
    status_of,
)
from test_flyte_executor import comparable, differences

# Every pattern here has its reason in docs/engines.md.
KNOWN_DIFFERENCES = ["*taskaction.flyte.org/*", "*/env/TASKACTION_*", "*karpenter.sh/*", "*safe-to-evict"]
KNOWN_DIFFERENCES_OF = {
    "ray": [
        "/spec/entrypoint",
        "/spec/ttlSecondsAfterFinished",
        "/spec/submitterPodTemplate/spec/*",
        "*/env/MEMORY_*/resource",
        "*/resourceFieldRef/divisor",
    ],
    "spark": ["*/template/*/env/FLYTE_MAX_ATTEMPTS/*", "*.FLYTE_START_TIME"],
}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    connect()
    with open(FLYTE_DIR / "operator.yaml", "a") as settings:
        settings.write(f"allowedKinds: {json.dumps(engine_examples.install())}\n")
    template = get("podtemplate default")
    engine_examples.lend_java(template["template"]["spec"])
    kubectl("replace -f -", json.dumps(template))


@pytest.fixture(scope="module", params=["clustered", "pytorch", "ray", "spark"])
def engine(request):
    with engine_operators.running(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def nothing_left_afterwards(engine):
    yield
    with our_executor():
        delete_everything(engine)


def delete_everything(engine):
    kubectl("delete taskactions --all --timeout=120s")
    eventually(lambda: not (get(f"pods,{KINDS[engine][1]}") or {}).get("items"))


@contextlib.contextmanager
def watching(engine, case):
    """Runs our operator, and keeps each status that the engine's operator writes. A failure prints what there is."""
    path, kind = FLYTE_DIR / f"{engine}-{case}.jsonl", KINDS[engine][1]
    command = ["kubectl", "--namespace=flyte", "get", kind, "--watch-only", '--output=jsonpath={.status}{"\\n"}']
    with open(path, "w") as statuses, subprocess.Popen(command, stdout=statuses) as watch, our_executor():
        try:
            yield
        except BaseException:
            print(kubectl("get taskactions,pods -o wide"), path.read_text()[-3000:])
            print(Path(os.environ["TESTBED"], f"{engine}.log").read_text()[-3000:])
            subprocess.run(
                ["kubectl", "logs", "-n", "flyte", "-l", "flyte.org/managed", "--prefix", "--tail=40"], check=False
            )
            raise
        finally:
            watch.kill()
    if folder := os.environ.get("CAPTURE"):
        lines = dict.fromkeys(line for line in path.read_text().splitlines() if line)
        Path(folder, path.name).write_text("".join(f"{line}\n" for line in lines))


def start(engine, name, x, **changes):
    task = importlib.import_module(f"{engine}_jobs").double
    if changes:
        task = task.override()
        task.image = flyte.Image.from_base(changes["image"])
    return flyte.with_runcontext(name=f"{engine}-{name}").run(task, x)


def ended(action):
    phases = ("PhaseSuccess", "PhasePermanentFailure", "PhaseRetryableFailure")
    return eventually(lambda: (status := status_of(action)).get("pluginPhase") in phases and status)


def await_no_live_pod():
    def live():
        return [
            pod for pod in (get("pods") or {"items": []})["items"] if pod["status"]["phase"] in ("Pending", "Running")
        ]

    eventually(lambda: not live())


def test_a_task_computes_its_result(engine):
    with watching(engine, "succeeds"):
        run = start(engine, "computes", 21)
        assert ended(f"{run.name}-a0")["pluginPhase"] == "PhaseSuccess"
        run.wait(quiet=True)
        # Each node of an elastic job writes the outputs, and only one of them has the result.
        assert run.outputs()[0] == 42 or (
            engine == "pytorch" and "the sum is 42" in taskaction("logs", f"{run.name}-a0")
        )
        (attempt,) = run.details().action_details.pb2.attempts
        main_pod = {"clustered": "-workers-0-0-", "pytorch": "-worker-0", "ray": "-head", "spark": "-driver"}[engine]
        assert main_pod in attempt.log_context.primary_pod_name
        links = {link.name: link.uri for link in attempt.log_info}
        assert not any("{{" in uri for uri in links.values()), links
        assert (
            set(links)
            >= {
                "clustered": {"Logsrank-0", "Logsrank-1"},
                "pytorch": {"Logs"},
                "ray": set(),
                "spark": {"Spark History UI"},
            }[engine]
        )
        await_no_live_pod()
        if folder := os.environ.get("CAPTURE"):
            Path(folder, f"{engine}.base64").write_text(
                portable(get(f"taskaction {run.name}-a0")["spec"]["taskTemplate"])
            )


def portable(encoded):
    """The template, without the path of this machine's Python."""
    text = str(TaskTemplate.FromString(base64.b64decode(encoded))).replace(sys.prefix, "/opt/venv")
    return base64.b64encode(text_format.Parse(text, TaskTemplate()).SerializeToString()).decode() + "\n"


def test_a_task_that_raises_shows_its_own_error(engine):
    with watching(engine, "raises"):
        run = start(engine, "raises", -1)
        ended(f"{run.name}-a0")
        run.wait(quiet=True)
        details = run.details().action_details
        assert (run.phase, details.attempts) == (ActionPhase.FAILED, 1)
        assert "no partition -1" in details.error_info.message
        await_no_live_pod()


def test_a_missing_image_is_named(engine):
    with watching(engine, "lacks-image"):
        run = start(engine, "lacks", 1, image="testbed.invalid/missing:1")
        assert "testbed.invalid/missing:1" in ended(f"{run.name}-a0")["errorState"]["message"]
        await_no_live_pod()


def test_an_abort_leaves_nothing(engine):
    with watching(engine, "aborted"):
        run = start(engine, "aborted", 0)
        eventually(lambda: is_running(f"{run.name}-a0"))
        if engine == "ray":
            eventually(
                lambda: any("https://ray.invalid/ray-aborted-a0-0-" in str(it.log_info) for it in attempts_of(run))
            )
        run.abort()
        eventually(lambda: not (get(f"pods,{KINDS[engine][1]}") or {}).get("items"))


def attempts_of(run):
    return flyte.remote.ActionDetails.get(run_name=run.name, name="a0").pb2.attempts


def submitted(engine, name):
    run = start(engine, name, 0)
    made = eventually(lambda: get(f"{KINDS[engine][1]} -l run={run.name}"))["items"][0]
    kept = {field: made["metadata"].get(field) for field in ("name", "labels", "annotations", "ownerReferences")}
    return comparable({"metadata": kept, "spec": made["spec"]}, run.name)


def test_the_object_is_that_of_flytes_executor(engine):
    with flytes_executor():
        theirs = submitted(engine, "theirs")
    with our_executor():
        ours = submitted(engine, "ours")
    assert not (found := differences(theirs, ours, KNOWN_DIFFERENCES + KNOWN_DIFFERENCES_OF.get(engine, []))), (
        "\n".join(found)
    )


def test_an_object_of_flytes_executor_is_adopted_under_a_long_name(engine):
    """A child's action has a name of this length, which Flyte replaces with a hash for a RayJob or a JobSet."""
    kind, name = KINDS[engine][1], f"{engine}-".ljust(48, "x")
    with our_executor():
        run = start(engine, "model", 0)
        model = eventually(lambda: get(f"taskaction {run.name}-a0"))
        delete_everything(engine)
    with flytes_executor():
        create(
            {key: model[key] for key in ("apiVersion", "kind", "spec")}
            | {"metadata": {"name": name, "namespace": "flyte"}}
        )
        (theirs,) = eventually(lambda: get(kind))["items"]
    with watching(engine, "adopted"):
        record = eventually(lambda: status_of(name).get("attemptHistory"))[-1]
        assert (record["workload"], record["uid"]) == (theirs["metadata"]["name"], theirs["metadata"]["uid"])
        eventually(lambda: is_running(name))
        assert len(get(kind)["items"]) == 1


def taskaction(*arguments):
    program = Path(os.environ["OPERATOR"]).with_name("kubectl-taskaction")
    done = subprocess.run([program, "--namespace=flyte", *arguments], text=True, capture_output=True, check=False)
    return done.stdout + done.stderr


def example(engine, name):
    return engine_examples.example(engine, name, get("podtemplate default")["template"]["spec"])


def test_the_example_runs_and_the_plugin_explains_it(engine):
    with watching(engine, "example"):
        (FLYTE_DIR / "example.json").write_text(json.dumps(example(engine, "plain")))
        previewed = taskaction("preview", "-f", FLYTE_DIR / "example.json", "--config", FLYTE_DIR / "operator.yaml")
        assert "plain on local: accepted" in previewed
        kubectl(f"create -f {FLYTE_DIR}/example.json")
        assert ended("plain")["pluginPhase"] == "PhaseSuccess"
        assert "Completed" in taskaction("why", "plain")
        printed = {"clustered": "rank 1", "pytorch": "rank 1", "ray": "the sum is 45", "spark": "Pi is roughly"}[engine]
        assert printed in taskaction("logs", "plain")
        await_no_live_pod()


def test_a_policy_that_denies_its_pods_fails_it_in_the_policys_words(engine):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "not today"}],
    }
    shared = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "none"}}
    create(
        shared | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        shared
        | {"kind": "ValidatingAdmissionPolicyBinding", "spec": {"policyName": "none", "validationActions": ["Deny"]}},
    )
    probe = ["kubectl", "run", "probe", "--image=none", "--dry-run=server"]
    try:
        eventually(lambda: subprocess.run(probe, capture_output=True, check=False).returncode)
        with watching(engine, "denied"):
            create(example(engine, "denied"))
            error = ended("denied")["errorState"]
            print(shell("kubectl", "get", "events", "--namespace=flyte", "--field-selector=type=Warning")[-3000:])
            assert (error["code"], error["cause"]) == ("AdmissionDenied", "AdmissionPolicy")
            assert error["message"].startswith('pods "') and error["message"].endswith("not today")
    finally:
        kubectl("delete validatingadmissionpolicybinding,validatingadmissionpolicy none")
        eventually(lambda: not subprocess.run(probe, capture_output=True, check=False).returncode)
