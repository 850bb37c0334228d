"""Flux installs the operator from git, and then applies, awaits and prunes actions."""

import os
import time

import pytest
from neighbours import (
    TESTBED,
    Git,
    action,
    condition,
    get,
    held,
    install_crds,
    is_gone,
    kubectl,
    load_our_image,
    load_programs,
    reaches,
    release,
    running,
    until,
)
from rig import shell

SOURCE = {"kind": "GitRepository", "name": "all"}


def apply(group, kind, name, **spec):
    resource = {"apiVersion": group.replace("/", ".toolkit.fluxcd.io/"), "kind": kind, "metadata": {"name": name}}
    kubectl("apply -f -", resource | {"spec": {"interval": "1h", **spec}})


def helm_release(name, chart, **spec):
    source = {"chart": chart, "sourceRef": SOURCE, "reconcileStrategy": "ChartVersion"}
    apply("helm/v2", "HelmRelease", name, chart={"spec": source}, **spec)


def ready(what, status="True"):
    def holds(found):
        ready = condition(found, "Ready")
        return (ready["status"], ready["observedGeneration"]) == (status, found["metadata"]["generation"])

    return condition(until(what, holds), "Ready")["message"]


def reconcile(what):
    """As `flux reconcile` does."""
    token = str(time.time())
    kubectl(f"annotate --overwrite {what} reconcile.fluxcd.io/requestedAt={token}")
    return until(what, lambda it: it["status"]["lastHandledReconcileAt"] == token)


def push(git, name, *objects, **spec):
    git.commit(name, *objects)
    reconcile("gitrepository all")
    apply(
        "kustomize/v1",
        "Kustomization",
        name,
        sourceRef=SOURCE,
        path=name,
        prune=True,
        targetNamespace="default",
        **spec,
    )


@pytest.fixture(scope="module")
def git():
    install_crds(os.environ["FLUX_CRDS"])
    load_our_image()
    (TESTBED / "artifacts").mkdir()
    quiet = "--metrics-addr=0 --health-addr=0"
    storage = f"--storage-path={TESTBED}/artifacts --storage-addr=127.0.0.1:9090 --storage-adv-addr=127.0.0.1:9090"
    programs = [f"source-controller {quiet} {storage}", f"kustomize-controller {quiet}", f"helm-controller {quiet}"]
    with Git().served() as git, running(*programs):
        apply("source/v1", "GitRepository", "all", url=git.url, ref={"branch": "main"})
        ready("gitrepository all")
        place = {"targetNamespace": "taskaction", "install": {"createNamespace": True}}
        helm_release("operator", "operator", driftDetection={"mode": "enabled"}, **place)
        ready("helmrelease operator")
        yield git


def test_the_operators_release_has_no_drift_and_keeps_its_crd_in_an_upgrade(git):
    reconcile("helmrelease operator")
    assert "Drift" not in kubectl("get events --field-selector=involvedObject.kind=HelmRelease")
    kubectl('patch helmrelease operator --type=merge -p {"spec":{"values":{"replicas":1}}}')
    assert "upgrade succeeded" in ready("helmrelease operator")
    assert "kind: CustomResourceDefinition" in shell("helm", "get", "manifest", "taskaction-operator")


def test_it_waits_for_an_action_and_does_not_run_it_again(git):
    push(git, "waits", held("awaited"), wait=True)
    reaches("awaited", "Executing")
    assert condition(get("kustomization waits"), "Ready")["status"] == "Unknown"
    release("awaited")
    ready("kustomization waits")
    ended = reaches("awaited", "Completed")
    reconcile("kustomization waits")
    assert get("taskaction awaited")["metadata"]["generation"] == ended["metadata"]["generation"]
    assert get("taskaction awaited")["status"] == ended["status"]


def test_a_failure_ends_the_wait_and_a_retry_is_not_pruned(git):
    push(git, "fails", action("broken", "exit 3"), wait=True, timeout="1h")
    assert "TaskAction/default/broken status: 'Failed'" in ready("kustomization fails", "False")
    copy = kubectl("taskaction retry broken -- true").split()[0].split("/")[-1]
    reaches(copy, "Completed")
    push(git, "fails", wait=True, timeout="1h")
    is_gone("taskaction broken")
    assert get(f"taskaction {copy}")


def test_pruning_stops_an_array_and_its_children(git):
    push(git, "prunes", held("pruned", array={"count": 2}))
    until("pods --field-selector=status.phase=Running", lambda it: len(it["items"]) == 2)
    push(git, "prunes")
    until("taskactions,pods", lambda it: not any(one["metadata"]["name"].startswith("pruned") for one in it["items"]))


@pytest.mark.parametrize(("command", "reason"), [("suspend", "Queued"), ("abort", "Aborted")])
def test_it_does_not_undo_the_plugins_commands(git, command, reason):
    push(git, command, held(command))
    reaches(command, "Executing")
    kubectl(f"taskaction {command} {command}")
    reaches(command, reason)
    reconcile(f"kustomization {command}")
    assert condition(get(f"kustomization {command}"), "Ready")["status"] == "True"
    assert get(f"taskaction {command}")["spec"].get(command)


def test_a_changed_action_is_refused_unless_flux_may_replace_it(git):
    push(git, "changes", action("changed", "echo 1"), wait=True)
    first = reaches("changed", "Completed")
    push(git, "changes", action("changed", "echo 2"), wait=True)
    assert "create a new TaskAction" in ready("kustomization changes", "False")
    push(git, "changes", action("changed", "echo 2", {"kustomize.toolkit.fluxcd.io/force": "enabled"}), wait=True)
    until("taskaction changed", lambda it: it["metadata"]["uid"] != first["metadata"]["uid"])
    reaches("changed", "Completed")
    assert kubectl("taskaction logs changed").strip() == "2"


@pytest.mark.parametrize("hook", [True, False])
def test_the_helm_recipe(git, hook):
    load_programs("registry.k8s.io/kubectl:v1.34.3", {"kubectl": "kubectl"})
    name = f"shop-{hook}".lower()
    helm_release(name, "shop", values={"hook": hook, "migration": "sleep 2"})
    ready(f"helmrelease {name}")
    assert condition(get(f"taskaction {name}-migrate-1"), "Succeeded")["status"] == "True"
    helm_release(name, "shop", values={"hook": hook, "migration": "exit 3"}, timeout="1h")
    assert "upgrade failed" in ready(f"helmrelease {name}", "False")


def test_uninstalling_releases_the_pods_and_keeps_the_actions(git):
    kubectl("create -f -", held("outlives"))
    reaches("outlives", "Executing")
    kubectl("delete helmrelease operator --timeout=2m")
    assert "finalizers" not in get("pod outlives-0")["metadata"]
    assert get("taskaction outlives")
