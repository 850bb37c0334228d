"""A user's calls through the real SDK and control plane, judged by what that user sees."""

import json
import sys
from pathlib import Path

import flyte
import flyte.remote
import jobs
import pytest
from flyte.models import ActionPhase
from rig import FLYTE_DIR, HERE, connect, control_plane_down, eventually, get, is_running, kubectl, our_executor, shell


@pytest.fixture(scope="module", autouse=True)
def operator():
    connect()
    with our_executor():
        yield


def start(name, task, *arguments, **settings):
    return flyte.with_runcontext(name=name, **settings).run(task, *arguments)


def result(run):
    run.wait(quiet=True)
    assert run.phase == ActionPhase.SUCCEEDED, run.details().action_details.error_info
    return run.outputs()[0]


def what_wait_prints(run, capfd):
    capfd.readouterr()
    run.wait()
    return " ".join("".join(capfd.readouterr()).split())


def let_go(action):
    kubectl(f"exec {action}-0 -- touch /tmp/go")


def running_child(run):
    def find():
        children = get(f"taskactions -l flyte.org/run={run},flyte.org/is-root=false") or {"items": []}
        return next((it["metadata"]["name"] for it in children["items"] if is_running(it["metadata"]["name"])), None)

    return eventually(find)


def test_a_task_and_a_retry_have_results_and_durations():
    plain, retried = start("plain", jobs.double, 21), start("retried", jobs.second_time_lucky)
    assert (result(plain), result(retried)) == (42, 1)
    first, second = retried.details().action_details.pb2.attempts
    assert first.error_info.message.endswith("not yet") and first.logs_available and second.logs_available
    assert all(
        ActionPhase.RUNNING.to_protobuf_value() in [it.phase for it in attempt.phase_transitions]
        for attempt in (first, second)
    )


def test_a_failed_run_prints_its_error(capfd):
    assert "the dataset is empty" in what_wait_prints(start("raises", jobs.raises), capfd)


def test_a_missing_secret_is_named_at_once(capfd):
    run = start("lacks", jobs.lacks_secret)
    assert "test1" in what_wait_prints(run, capfd)
    assert run.details().action_details.attempts == 1


def test_a_secret_is_injected():
    flyte.remote.Secret.create("token", "7654321")
    assert result(start("secret", jobs.reads_secret)) == "7654321"


def test_a_cache_hit_has_its_outputs():
    assert [result(start(f"cached{number}", jobs.cached, 1)) for number in range(4)] == ["cached0"] * 4


def test_a_parent_catches_its_childrens_error_oom_kill_and_timeout():
    raised, killed, late = result(start("catches", jobs.catches))
    assert raised.startswith("RuntimeUserError") and "the dataset is empty" in raised
    assert killed.startswith("OOMError") and "400Mi" in killed
    assert late.startswith("MaxRuntimeExceededError") and "3s" in late


def test_files_directories_traces_reports_maps_and_a_runs_own_settings():
    settings = {
        "env_vars": {"COLOUR": "green"},
        "interruptible": True,
        "labels": {"team": "ml"},
        "annotations": {"why": "test"},
    }
    run = start("everything", jobs.uses_everything, **settings)
    assert result(run) == ["in a file", "a.txt", "[2, 4]", "2", "green"]
    assert run.details().action_details.pb2.attempts[0].outputs.report_uri.endswith("/report.html")
    pods = get("pods -l run=everything")["items"]
    assert len(pods) == 4
    for pod in pods:
        assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["why"]) == ("ml", "test")
        assert "spot" in [toleration.get("key") for toleration in pod["spec"]["tolerations"]]


def test_follow_prints_the_log_of_a_container_that_is_slow_to_start():
    slow = {"name": "slow", "image": "busybox:1.35", "command": ["sleep", "5"]}
    kubectl(
        "patch podtemplate default --type=merge --patch-file=/dev/stdin",
        json.dumps({"template": {"spec": {"initContainers": [slow]}}}),
    )
    try:
        command = [sys.executable, "-B", Path(sys.executable).with_name("flyte"), "--config", FLYTE_DIR / "sdk.yaml"]
        assert "doubling" in shell(*command, "run", "--follow", "jobs.py", "double", "--x", "4", cwd=HERE)
    finally:
        kubectl(
            "patch podtemplate default --type=merge --patch-file=/dev/stdin",
            json.dumps({"template": {"spec": {"initContainers": None}}}),
        )


def test_a_condition_waits_for_its_signal():
    run = start("asks", jobs.asks)
    condition = eventually(lambda: next(iter(flyte.remote.Condition.listall(run_name="asks")), None))
    condition.signal(True)
    assert result(run) is True


def test_an_abort_stops_a_parent_and_its_child():
    run = start("aborted", jobs.parent_of_a_waiter)
    running_child("aborted")
    run.abort()
    run.wait(quiet=True)
    assert run.phase == ActionPhase.ABORTED
    eventually(lambda: not (get("pods -l run=aborted") or {}).get("items"))


def test_a_parent_that_times_out_stops_its_child(capfd):
    run = start("late", jobs.parent_of_a_waiter)
    child = running_child("late")
    kubectl('patch taskaction late-a0 --type=merge -p {"spec":{"timeout":"1s"}}')
    assert "timed_out" in what_wait_prints(run, capfd).lower().replace(" ", "_")
    assert run.details().action_details.pb2.attempts[0].error_info.code == "MAX_RUNTIME_EXCEEDED"
    eventually(lambda: not get(f"pod {child}-0"))


def test_a_task_that_fails_while_the_control_plane_is_down_shows_its_error(capfd):
    run = start("unheard", jobs.waits_for_a_file, True)
    eventually(lambda: is_running("unheard-a0"))
    with control_plane_down():
        refusals = (FLYTE_DIR / "operator.log").read_text().count("cannot send events")
        let_go("unheard-a0")
        eventually(lambda: (FLYTE_DIR / "operator.log").read_text().count("cannot send events") > refusals + 8)
    assert "nobody was listening" in what_wait_prints(run, capfd)
