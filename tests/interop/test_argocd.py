"""Argo CD, in its core mode, installs the operator from git, and then syncs, judges and prunes actions."""

import os
import shutil
from pathlib import Path

import pytest
from neighbours import (
    CHART,
    TESTBED,
    Git,
    action,
    get,
    held,
    install_crds,
    is_gone,
    kubectl,
    load_our_image,
    reaches,
    release,
    running,
    until,
)
from rig import answers, eventually

MANIFESTS = Path(os.environ["ARGOCD_MANIFESTS"])
CLUSTER = "https://kubernetes.default.svc"
SYNC = '{"operation":{"sync":{"prune":true,"syncStrategy":{"hook":{}},"syncOptions":["CreateNamespace=true"]}}}'


def apply(kind, name, spec, **metadata):
    kubectl(
        "apply -f -",
        {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec},
    )


def sync(name, namespace="default", **source):
    """As `argocd app sync --prune` does."""
    spec = {
        "project": "default",
        "source": {"repoURL": Git.url, "path": name, "targetRevision": "main", **source},
        "destination": {"server": CLUSTER, "namespace": namespace},
    }
    apply("Application", name, spec, finalizers=["resources-finalizer.argocd.argoproj.io"])
    kubectl(f'patch application {name} --type=merge -p {{"status":{{"operationState":null}}}}')
    kubectl(f"patch application {name} --type=merge -p {SYNC}")


def push(git, name, *objects):
    sync(name, targetRevision=git.commit(name, *objects))


def has_synced(name, phase="Succeeded"):
    ended = until(f"application {name}", lambda it: it["status"]["operationState"]["finishedAt"])
    state = ended["status"]["operationState"]
    assert state["phase"] == phase, state
    return state


def shows(name, health):
    return until(
        f"application {name}",
        lambda it: (it["status"]["sync"]["status"], it["status"]["health"]["status"]) == ("Synced", health),
    )


@pytest.fixture(scope="module")
def git():
    install_crds(MANIFESTS / "crds/application-crd.yaml", MANIFESTS / "crds/appproject-crd.yaml")
    kubectl(f"create -k {MANIFESTS}/base/config")
    kubectl('patch secret argocd-secret -p {"stringData":{"server.secretkey":"test"}}')
    key = "resource.customizations.health.flyte.org_TaskAction"
    settings = get("configmap argocd-cm")
    settings["data"][key] = (CHART / "files/argocd-health.lua").read_text()
    kubectl("replace -f -", settings)
    everything = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
    apply("AppProject", "default", everything | {"clusterResourceWhitelist": [{"group": "*", "kind": "*"}]})
    load_our_image()
    # One program plays each part, by the name under which it is called.
    folder = TESTBED / "argocd"
    folder.mkdir()
    for part in ("repo-server", "application-controller"):
        (folder / f"argocd-{part}").symlink_to(shutil.which("argocd"))
    redis = "--redis=127.0.0.1:6379"
    programs = [
        "redis-server --bind 127.0.0.1 --appendonly no --dir " + str(folder),
        f"argocd-repo-server --address=127.0.0.1 --metrics-address=127.0.0.1 --disable-tls --client-ca-path= {redis}",
        f"argocd-application-controller --repo-server=127.0.0.1:8081 --repo-server-plaintext {redis}",
    ]
    environment = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "TMPDIR": str(folder),
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_ASK_PASS_SOCK": str(folder / "askpass.sock"),
    }
    with Git().served() as git, running(*programs, **environment):
        eventually(lambda: answers("http://127.0.0.1:8084/healthz"))
        sync("operator", "taskaction")
        has_synced("operator")
        shows("operator", "Healthy")
        yield git


def test_the_operators_chart_is_in_sync_after_a_change(git):
    sync("operator", "taskaction", helm={"valuesObject": {"replicas": 1}})
    has_synced("operator")
    shows("operator", "Healthy")
    assert get("deployments -n taskaction")["items"][0]["spec"]["replicas"] == 1


def test_the_health_follows_an_action_and_a_second_sync_does_not_run_it_again(git):
    push(git, "health", held("judged"))
    reaches("judged", "Executing")
    shows("health", "Progressing")
    kubectl("taskaction suspend judged")
    shows("health", "Suspended")
    kubectl("taskaction resume judged")
    release("judged")
    shows("health", "Healthy")
    ended = get("taskaction judged")
    sync("health")
    has_synced("health")
    assert get("taskaction judged")["status"] == ended["status"]


def test_a_failure_degrades_it_and_a_retry_is_not_pruned(git):
    push(git, "fails", action("broken", "exit 3"))
    shows("fails", "Degraded")
    copy = kubectl("taskaction retry broken -- true").split()[0].split("/")[-1]
    reaches(copy, "Completed")
    push(git, "fails")
    has_synced("fails")
    is_gone("taskaction broken")
    assert get(f"taskaction {copy}")


def test_a_sync_waits_for_its_hook_runs_it_each_time_and_fails_with_it(git):
    hook = {"argocd.argoproj.io/hook": "PreSync"}
    push(git, "hooks", held("migrate", annotations=hook))
    first = reaches("migrate", "Executing")
    assert not get("configmap hooks")
    release("migrate")
    has_synced("hooks")
    assert get("configmap hooks")
    push(git, "hooks", action("migrate", "echo no such table >/dev/termination-log; exit 3", hook))
    state = has_synced("hooks", "Failed")
    assert "no such table" in str(state["syncResult"]["resources"])
    assert get("taskaction migrate")["metadata"]["uid"] != first["metadata"]["uid"]


def test_a_running_array_is_in_sync_and_pruning_stops_its_children(git):
    push(git, "prunes", held("pruned", array={"count": 2}))
    until("pods --field-selector=status.phase=Running", lambda it: len(it["items"]) == 2)
    shows("prunes", "Progressing")
    push(git, "prunes")
    has_synced("prunes")
    until("taskactions,pods", lambda it: not any(one["metadata"]["name"].startswith("pruned") for one in it["items"]))


def test_deleting_the_operators_application_releases_the_pods_and_keeps_the_actions(git):
    kubectl("create -f -", held("outlives"))
    reaches("outlives", "Executing")
    kubectl("delete application operator --wait=false")
    is_gone("application operator")
    assert "finalizers" not in get("pod outlives-0")["metadata"]
    assert get("taskaction outlives")
