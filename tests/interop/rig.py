"""What the tests need around Flyte: the cluster, the two executors, and the SDK's connection."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import flyte

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
FLYTE_DIR = Path(os.environ.get("FLYTE_DIR", ""))
PATIENCE_SECONDS = 300


def shell(*command, stdin=None, **options):
    done = subprocess.run(
        [str(word) for word in command], input=stdin, text=True, capture_output=True, check=False, **options
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def kubectl(arguments, stdin=None):
    return shell("kubectl", "--namespace=flyte", *arguments.split(), stdin=stdin)


def get(what):
    return json.loads(kubectl(f"get {what} --ignore-not-found -o json") or "null")


def eventually(probe):
    """Repeats `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.3)
    return result


def status_of(action):
    return (get(f"taskaction {action}") or {}).get("status", {})


def is_running(action):
    return status_of(action).get("pluginPhase") == "PhaseRunning"


def answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


def connect():
    flyte.init_from_config(FLYTE_DIR / "sdk.yaml", root_dir=HERE)


def make_certificate(folder):
    """Writes tls.crt and tls.key for a webhook on this node, and returns the first as a `caBundle`."""
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=webhook -addext subjectAltName=IP:127.0.0.1"
    shell("openssl", *request.split(), "-keyout", "tls.key", "-out", "tls.crt", cwd=folder)
    return base64.b64encode((folder / "tls.crt").read_bytes()).decode()


def static_program(name):
    """The path of a program on PATH that can run in an image with no libraries."""
    path = shutil.which(name)
    is_static = subprocess.run(["ldd", path], capture_output=True, check=False).returncode != 0
    assert is_static, f"{path} must be statically linked, since its image has no libraries"
    return path


def load_image(name, files, entrypoint=None, user=65532):
    """Gives the node an image of busybox with more files, each named by its path in the image."""
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder, "context")
        shutil.copytree(Path(os.environ["TESTBED"], "busybox"), context, symlinks=True)
        for path, source in files.items():
            (context / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, context / path)
        start = f'USER {user}\nENTRYPOINT ["{entrypoint}"]\n' if entrypoint else ""
        Path(folder, "Dockerfile").write_text(f"FROM scratch\nCOPY . /\nENV PATH=/bin\n{start}")
        shell(REPOSITORY / "tests/cluster/load-image", name, "-f", Path(folder, "Dockerfile"), context)


def our_executor():
    return operator_with(FLYTE_DIR, f"--config={FLYTE_DIR}/operator.yaml", f"--flyte-config={FLYTE_DIR}/flyte.yaml")


@contextlib.contextmanager
def operator_with(log_folder, *settings):
    with open(log_folder / "operator.log", "a") as log:
        operator = subprocess.Popen([os.environ["OPERATOR"], "--http-addr=127.0.0.1:8070", *settings], stderr=log)
    try:
        eventually(lambda: answers("http://127.0.0.1:8070/readyz"))
        yield
    finally:
        operator.terminate()
        operator.wait()


@contextlib.contextmanager
def flytes_executor():
    kubectl("delete lease abf369a8.flyte.org")
    eventually(lambda: get("lease abf369a8.flyte.org"))
    try:
        yield
    finally:
        with control_plane_down():
            kubectl(f"replace --force -f {FLYTE_DIR}/lease.yaml")


@contextlib.contextmanager
def control_plane_down():
    (FLYTE_DIR / "down").touch()
    os.kill(int((FLYTE_DIR / "manager.pid").read_text()), signal.SIGKILL)
    eventually(lambda: not answers("http://127.0.0.1:8090/readyz"))
    try:
        yield
    finally:
        (FLYTE_DIR / "down").unlink()
        eventually(lambda: answers("http://127.0.0.1:8090/readyz"))
