"""What the tests beside Flux, Argo CD and the Prometheus Operator share: programs on the node, our image, and a git server."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import yaml
from rig import PATIENCE_SECONDS, REPOSITORY, answers, eventually, shell

TESTBED = Path(os.environ["TESTBED"])
CHART = REPOSITORY / "charts/taskaction-operator"
GIT_SERVER = "127.0.0.1:8000"


def kubectl(arguments, *objects):
    return shell("kubectl", *arguments.split(), stdin="".join(json.dumps(it) for it in objects))


def get(what):
    return json.loads(kubectl(f"get {what} --ignore-not-found -o json") or "{}")


def until(what, holds):
    """Waits until an object is as wanted. A field that it still lacks means not yet."""
    deadline = time.monotonic() + PATIENCE_SECONDS / 2
    while True:
        found = get(what)
        with contextlib.suppress(KeyError, IndexError, TypeError):
            if holds(found):
                return found
        assert time.monotonic() < deadline, f"gave up on {what}: {json.dumps(found.get('status', found))}"
        time.sleep(0.3)


def condition(found, kind):
    return {it["type"]: it for it in found["status"]["conditions"]}[kind]


def reaches(action, reason):
    return until(f"taskaction {action}", lambda it: condition(it, "Progressing")["reason"] == reason)


def is_gone(what):
    until(what, lambda it: not it)


def install_crds(*paths):
    kubectl("create " + " ".join(f"-f {path}" for path in paths))
    until("crds", lambda crds: all(condition(it, "Established")["status"] == "True" for it in crds["items"]))


@contextlib.contextmanager
def running(*commands, **environment):
    """Each program's log goes to the cluster's folder."""
    programs = []
    try:
        for command in commands:
            name = command.split()[0]
            with open(TESTBED / f"{name}.log", "a") as log:
                programs.append(subprocess.Popen(command.split(), env=os.environ | environment, stdout=log, stderr=log))
        yield
        assert [it.args for it in programs if it.poll() is not None] == []
    finally:
        for program in programs:
            program.kill()
            program.wait()
            # pytest shows it if a test has failed.
            print(*(TESTBED / f"{program.args[0]}.log").read_text().splitlines()[-10:], sep="\n")


def load_programs(image, programs, *arguments):
    """Builds an image whose context has these programs in `dist`, with the libraries that they and a shell need."""
    with tempfile.TemporaryDirectory() as context:
        paths = {path: shutil.which(program) for path, program in programs.items()}
        libraries = subprocess.run(["ldd", "/bin/sh", *paths.values()], capture_output=True, text=True, check=False)
        paths |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", libraries.stdout)}
        for path, source in paths.items():
            Path(context, "dist", path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, Path(context, "dist", path))
        entrypoint = next(iter(programs))
        Path(context, "Dockerfile").write_text(f'FROM scratch\nCOPY dist /\nENTRYPOINT ["/{entrypoint}"]\n')
        shell(REPOSITORY / "tests/cluster/load-image", image, *arguments, context)


def load_our_image():
    """The Dockerfile's image, under the chart's default name."""
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    programs = {name: name for name in ("taskaction-operator", "kubectl-taskaction")}
    arguments = ["--build-arg=SOURCE=prebuilt", f"--file={REPOSITORY}/Dockerfile"]
    load_programs(f"docker.io/library/taskaction-operator:{version}", programs, *arguments)


def action(name, script, annotations=None, **spec):
    main = {"name": "main", "image": "busybox:1.35", "command": ["sh", "-c", script]}
    return {
        "apiVersion": "flyte.org/v1",
        "kind": "TaskAction",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [main]}}, **spec},
    }


def held(name, **options):
    """An action that runs until `release` is called."""
    return action(name, "until [ -e /tmp/go ]; do sleep 0.2; done", **options)


def release(name):
    pod = reaches(name, "Executing")["status"]["attemptHistory"][-1]["workload"]
    kubectl(f"exec {pod} -- touch /tmp/go")


class Git:
    """A repository with our chart and the recipe's, which is served on loopback."""

    url = f"http://{GIT_SERVER}/cgi-bin/git/repository"
    folder = TESTBED / "git/repository"

    @contextlib.contextmanager
    def served(self):
        shutil.copytree(CHART, self.folder / "operator")
        shutil.copytree(REPOSITORY / "examples/recipes/helm", self.folder / "shop")
        self.git("init", "--initial-branch=main")
        self.commit("empty")
        root = self.folder.parent
        (root / "cgi-bin").mkdir()
        (root / "cgi-bin/git").write_text("#!/bin/sh\nexec git http-backend\n")
        (root / "cgi-bin/git").chmod(0o755)
        server = f"busybox httpd -f -p {GIT_SERVER} -h {root}"
        with running(server, GIT_PROJECT_ROOT=str(root), GIT_HTTP_EXPORT_ALL="1"):
            eventually(lambda: answers(f"{self.url}/HEAD"))
            yield self

    def git(self, *arguments):
        return shell("git", "-c", "user.name=test", "-c", "user.email=test@invalid", *arguments, cwd=self.folder)

    def commit(self, path, *objects):
        """Makes these the objects of a folder, and returns the revision. A folder always has a ConfigMap too."""
        keeper = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": path}}
        (self.folder / path).mkdir(exist_ok=True)
        (self.folder / path / "objects.yaml").write_text(yaml.safe_dump_all([keeper, *objects]))
        self.git("add", "--all")
        self.git("commit", "--allow-empty", f"--message={path}")
        return self.git("rev-parse", "HEAD").strip()
