"""Runs a command as a TaskAction with the official client (`pip install kubernetes`), and prints its result."""

import sys
import time
from typing import Any

from kubernetes import client, config

RESOURCE = {"group": "flyte.org", "version": "v1", "plural": "taskactions"}


def run(namespace: str, image: str, command: list[str]) -> str:
    """Returns the task's termination message. A failure raises RuntimeError."""
    api = client.CustomObjectsApi()
    container = {"name": "main", "image": image, "command": command}
    action: dict[str, Any] = {
        "apiVersion": "flyte.org/v1",
        "kind": "TaskAction",
        "metadata": {"generateName": "python-"},
        "spec": {"deadline": "1h", "ttlSecondsAfterFinished": 3600, "template": {"spec": {"containers": [container]}}},
    }
    name = api.create_namespaced_custom_object(namespace=namespace, body=action, **RESOURCE)["metadata"]["name"]
    while True:
        status = api.get_namespaced_custom_object(namespace=namespace, name=name, **RESOURCE)["status"]
        holds = {it["type"] for it in status.get("conditions", []) if it["status"] == "True"}
        if "Succeeded" in holds:
            return str(status.get("result", ""))
        if "Failed" in holds:
            raise RuntimeError(f"{name} failed with {status['errorState']['code']}: {status['errorState']['message']}")
        time.sleep(2)


if __name__ == "__main__":
    config.load_kube_config()
    print(run(sys.argv[1], "busybox:1.35", sys.argv[2:]))
