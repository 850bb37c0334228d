"""Records what the engines and the kubelets write about a workload, for `crates/controller/src/tests/engines.rs`."""

import contextlib
import json
import re
import subprocess
import threading

from engine_examples import KINDS

BULK = re.compile(
    "managedFields|resourceVersion|namespace|finalizers|volumes|volumeMounts|env|command|args|affinity|tolerations|ports|"
    "lifecycle|.*Probe|image.*|containerID|.*IPs?|user|.*[rR]esources|lastProbeTime|source|reporting.*|rayClusterStatus|"
    "terminationMessage.*|workingDir|securityContext|dnsPolicy|serviceAccount.*|kopf.zalando.org/.*|endpoints|driverInfo"
)


def trimmed(value):
    if isinstance(value, dict):
        return {key: trimmed(child) for key, child in value.items() if not BULK.fullmatch(key)}
    return [trimmed(child) for child in value] if isinstance(value, list) else value


class Recording:
    def __init__(self):
        self.lines = []

    @contextlib.contextmanager
    def of(self, engines):
        with contextlib.ExitStack() as watches:
            for kind in ["pods", "events", *(KINDS[engine][1] for engine in engines)]:
                command = f"kubectl -n flyte get {kind} --watch-only --output-watch-events --output=json"
                watch = subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True)
                watches.callback(watch.kill)
                threading.Thread(target=self.follow, args=[watch.stdout], daemon=True).start()
            yield self

    def follow(self, stream):
        for line in stream:
            self.lines.append(json.loads(line))

    def mark(self, operator):
        self.lines.append({"operator": operator})

    def save(self, engine, path):
        """The first workload of the engine's action, until it is deleted or its successor appears."""
        kept = {}
        for number, line in enumerate(self.lines):
            it = trimmed(line.get("object", {}))
            metadata = it.get("metadata", {})
            if it.get("kind") == KINDS[engine][1]:
                if metadata["name"] != f"{engine}-0" or "deletionTimestamp" in metadata:
                    break
                it = {"kind": it["kind"], "metadata": {"name": metadata["name"]}, "status": it.get("status", {})}
            elif it.get("kind") == "Event":
                subject = it["involvedObject"]
                is_routine = it["reason"] in ("Scheduled", "Pulled", "Created", "Started", "Unhealthy")
                if subject["kind"] != "Pod" or not subject["name"].startswith(f"{engine}-0-") or is_routine:
                    continue
            elif it:
                if metadata.get("labels", {}).get("taskaction.flyte.org/workload") != f"{engine}-0":
                    continue
                for field in ("labels", "annotations"):
                    metadata[field] = {key: text for key, text in metadata[field].items() if "flyte.org/" in key}
            entry = {"deleted" if line["type"] == "DELETED" else "object": it} if it else line
            kept.setdefault(json.dumps(entry, separators=(",", ":")), number)
        path.write_text("".join(f"{line}\n" for line in kept))
