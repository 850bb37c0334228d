"""One Dask task through Flyte's executor and one through ours. Ours also adopts the first."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import dask_jobs
import flyte
from rig import FLYTE_DIR, connect, eventually, flytes_executor, get, kubectl, our_executor, status_of
from test_flyte_executor import comparable, differences

# Every pattern here has its reason under "Dask" in docs/engines.md.
KNOWN_DIFFERENCES = ["/metadata/*taskaction.flyte.org/*", "*/env/TASKACTION_*", "/spec/cluster/metadata/*"]
KNOWN_DIFFERENCES += ["*karpenter.sh/*", "*safe-to-evict"]


def submit(name):
    run = flyte.with_runcontext(name=name).run(dask_jobs.host_of_a_worker)
    job = eventually(lambda: get(f"daskjob {name}-a0-0"))
    kept = {field: job["metadata"].get(field) for field in ("name", "labels", "annotations", "ownerReferences")}
    return run, comparable({"metadata": kept, "spec": job["spec"]}, name)


def test_the_objects_match_and_a_running_one_is_adopted():
    connect()
    package = Path(importlib.util.find_spec("dask_kubernetes").submodule_search_locations[0])
    kubectl(f"apply --server-side -f {package}/operator/deployment/helm/dask-kubernetes-operator/crds")
    kubectl("wait --for=condition=Established crd --all")
    with open(FLYTE_DIR / "operator.yaml", "a") as settings:
        settings.write("allowedKinds: [{apiVersion: kubernetes.dask.org/v1, kind: DaskJob}]\n")
    with flytes_executor():
        adopted, theirs = submit("theirs")
    with our_executor():
        own, ours = submit("ours")
        found = differences(theirs, ours, KNOWN_DIFFERENCES)
        command = [
            Path(sys.executable).with_name("kopf"),
            "run",
            "--standalone",
            "-m",
            "dask_kubernetes.operator.controller",
            "--namespace=flyte",
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as dask:
            try:
                for run in (adopted, own):
                    run.wait(quiet=True)
                    assert status_of(f"{run.name}-a0")["pluginPhase"] == "PhaseSuccess", (
                        status_of(f"{run.name}-a0"),
                        found,
                    )
                    assert run.outputs()[0].startswith(f"{run.name}-a0-0-default-worker-")
            finally:
                dask.kill()
    assert len(get("daskjobs")["items"]) == 2
    assert not found, "\n".join(found)
