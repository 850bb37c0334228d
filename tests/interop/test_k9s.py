"""The keys of our plugin file, pressed in the real k9s, in tmux."""

import os
import shutil

import pytest
from neighbours import TESTBED, action, held, install_crds, kubectl, reaches, running, until
from rig import REPOSITORY, eventually, shell

FOLDER = TESTBED / "k9s"


def tmux(*arguments, **options):
    return shell("tmux", "-S", FOLDER / "socket", *arguments, **options)


def press(*keys, then):
    tmux("send-keys", *keys)
    eventually(lambda: then in tmux("capture-pane", "-p"))


@pytest.fixture(scope="module", autouse=True)
def k9s():
    install_crds(REPOSITORY / "crds")
    shutil.copytree(REPOSITORY / "examples/k9s", FOLDER / "k9s/plugins")
    # By default it asks GitHub for its latest version.
    (FOLDER / "k9s/config.yaml").write_text("k9s: {skipLatestRevCheck: true}")
    folders = {f"XDG_{it}_HOME": str(FOLDER) for it in ("CONFIG", "DATA", "STATE")}
    with running("taskaction-operator --http-addr=127.0.0.1:8070"):
        kubectl("create -f -", action("broken", "echo the disk is full; exit 3"), held("slow"))
        reaches("broken", "PermanentFailure")
        reaches("slow", "Executing")
        command = "k9s --splashless -n default -c taskactions"
        tmux("new-session", "-d", "-x", "200", "-y", "50", command, env=os.environ | folders)
        eventually(lambda: "PermanentFailure" in tmux("capture-pane", "-p"))
        yield
        tmux("kill-server")


@pytest.mark.parametrize(("key", "words"), [("W", "exited with code 3"), ("L", "the disk is full")])
def test_why_and_logs(key, words):
    press(key, then="Press Enter")
    assert words in tmux("capture-pane", "-p")
    press("Enter", then="Executing")


def confirm(key):
    press(key, then="Confirm")
    press("Tab", "Enter", then="Press Enter")
    press("Enter", then="ATTEMPTS")


def test_retry():
    confirm("T")
    until("taskactions", lambda it: it["items"][1]["metadata"]["name"].startswith("broken-retry-"))


def test_abort():
    press("/slow", "Enter", then="[1]")
    confirm("B")
    reaches("slow", "Aborted")
