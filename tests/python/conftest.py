import os
import subprocess
import time

import pytest


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(autouse=True)
def daemon(monkeypatch):
    """A daemon for each test."""
    command = ["slabd", "--", "sh", "-c", "echo $SLABD_SOCKET; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        monkeypatch.setenv("SLABD_SOCKET", os.fsdecode(process.stdout.readline().strip()))
        yield
        process.terminate()
