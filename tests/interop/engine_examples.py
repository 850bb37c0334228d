"""The engines' examples, made to run where no image can be pulled."""

import os
import shutil
import sys
from pathlib import Path

import yaml
from engine_operators import JAVA_HOME, SPARK_HOME
from rig import HERE, REPOSITORY, kubectl, load_image

IMAGE = "testbed.invalid/engines:1"
KINDS = {
    "clustered": ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    "dask": ("kubernetes.dask.org/v1", "DaskJob"),
    "pytorch": ("kubeflow.org/v1", "PyTorchJob"),
    "ray": ("ray.io/v1", "RayJob"),
    "spark": ("sparkoperator.k8s.io/v1beta2", "SparkApplication"),
}


def install():
    """Installs the CRDs and the image, and returns the operator's `allowedKinds`."""
    kubectl(f"apply --server-side -f {os.environ['ENGINE_CRDS']}")
    kubectl("wait --for=condition=Established crd --all")
    passwd = Path(os.environ["TESTBED"], "passwd")
    passwd.write_text("root:x:0:0::/root:/bin/sh\n")
    files = {"bin/bash": shutil.which("bash"), "entrypoint": HERE / "engine-entrypoint", "etc/passwd": passwd}
    load_image(IMAGE, files, "/entrypoint", user=0)
    return [{"apiVersion": version, "kind": kind} for version, kind in KINDS.values()]


def lend_java(spec):
    """Adds what the engines need to a Pod spec that has this machine's Python."""
    spec["volumes"].append({"name": "spark", "hostPath": {"path": str(SPARK_HOME)}})
    (container,) = spec["containers"]
    container["volumeMounts"].append({"name": "spark", "mountPath": "/opt/spark/examples", "subPath": "examples"})
    variables = {"JAVA_HOME": JAVA_HOME, "SPARK_HOME": SPARK_HOME, "RAY_USAGE_STATS_ENABLED": 0}
    container["env"] += [{"name": name, "value": str(value)} for name, value in variables.items()]
    container |= {"imagePullPolicy": "IfNotPresent", "workingDir": "/work"}


def pod_specs(value):
    if isinstance(value, dict) and "containers" in value:
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else []:
        yield from pod_specs(child)


def example(engine, name, lent):
    """The engine's example, with the test's image and what the Pod spec `lent` has."""
    action = yaml.safe_load((REPOSITORY / f"examples/engines/{engine}.yaml").read_text())
    spec = action["spec"]["resource"]["manifest"]["spec"]
    if engine == "spark":
        spec["image"] = IMAGE
        spec["sparkConf"] = {"spark.pyspark.python": sys.executable}
        for role in ("driver", "executor"):
            spec[role] |= {"template": {"spec": {"containers": [{"name": f"spark-kubernetes-{role}"}]}}}
    if engine == "ray":
        spec["submitterPodTemplate"] = {"spec": {"restartPolicy": "Never", "containers": [{"name": "submitter"}]}}
    for pod in list(pod_specs(spec)):
        pod["volumes"] = lent["volumes"]
        pod["containers"] = [lent["containers"][0] | it | {"image": IMAGE} for it in pod["containers"]]
    return action | {"metadata": {"name": name, "namespace": "flyte"}}
