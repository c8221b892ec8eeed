import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import slabd

METHODS = ["fork", "spawn", "forkserver"]
MIB = 1 << 20


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def cache_names():
    return [cache["name"] for cache in slabd.connect().call("io.slabd.ListCaches")["caches"]]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def environment_with_no_daemon(directory):
    return {name: value for name, value in os.environ.items() if name != "SLABD_SOCKET"} | {
        "TMPDIR": str(directory)}


def is_shared(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return "memfd:" in line and line.split()[1].endswith("s")


def run_snippets(directory, with_torch):
    """Each is a whole program, which starts its own daemon and says what it prints."""
    text = Path("README.md").read_text() + Path("docs/python.md").read_text()
    blocks = [block for block in re.findall(r"```python\n(.*?)```", text, re.S)
              if ("import torch" in block) == with_torch]
    assert blocks
    for block in blocks:
        (directory / "example.py").write_text(block)
        expected = "".join(line + "\n" for line in re.findall(r"# prints (.*)", block))
        assert subprocess.check_output([sys.executable, directory / "example.py"], text=True,
                                       env=environment_with_no_daemon(directory)) == expected


@pytest.fixture(autouse=True)
def daemon(monkeypatch):
    """A daemon for each test."""
    command = ["slabd", "--", "sh", "-c", "echo $SLABD_SOCKET; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        monkeypatch.setenv("SLABD_SOCKET", os.fsdecode(process.stdout.readline().strip()))
        yield
        process.terminate()
