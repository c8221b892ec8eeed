"""A client made of the standard library alone, which holds every reply to the interface files."""
import json
import mmap
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

INTERFACE = Path(os.environ["BUILD"], "io.slabd.varlink")
SCALARS = {"int": int, "string": str, "bool": bool}


def parse_type(tokens):
    token = tokens.pop(0)
    if token in ("?", "[]", "[string]"):
        return token, parse_type(tokens)
    if token != "(":
        return token
    fields = {}
    while (name := tokens.pop(0)) != ")":
        fields[name] = tokens.pop(0) and parse_type(tokens) if tokens[0] == ":" else None
    return fields


def parse(path):
    tokens = re.findall(r"\[(?:string)?\]|[\w.]+|[?():]", re.sub(r"#.*", "", path.read_text()))
    interface, tokens, members = tokens[1], tokens[2:], {}
    while tokens:
        kind, name, shape = tokens.pop(0), tokens.pop(0), parse_type(tokens)
        members[name if kind == "type" else f"{interface}.{name}"] = (
            (shape, parse_type(tokens)) if kind == "method" else shape)
    return members


MEMBERS = parse(INTERFACE) | parse(Path("proto/varlink/org.varlink.service.varlink"))


def check(value, shape):
    if isinstance(shape, tuple) and shape[0] == "?":
        if value is not None:
            check(value, shape[1])
    elif isinstance(shape, tuple):
        for item in value.values() if shape[0] == "[string]" else value:
            check(item, shape[1])
    elif isinstance(shape, str) and shape in SCALARS:
        assert type(value) is SCALARS[shape]
    elif isinstance(shape, str):
        check(value, MEMBERS[shape])
    elif None in shape.values():
        assert value in shape
    else:
        assert value.keys() <= shape.keys()
        for name, field in shape.items():
            check(value.get(name), field)


class Client:
    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(os.environ["SLABD_SOCKET"])
        self.called = set()

    def call(self, method, more=False, **parameters):
        method = method if "." in method else "io.slabd." + method
        check(parameters, MEMBERS[method][0])
        self.socket.sendall(json.dumps(dict(method=method, parameters=parameters, more=more)).encode()
                            + b"\0")
        data, self.fds, _, _ = socket.recv_fds(self.socket, 1 << 20, 2)
        reply = json.loads(data.removesuffix(b"\0"))
        check(reply["parameters"], MEMBERS[reply["error"]] if "error" in reply else MEMBERS[method][1])
        if "error" not in reply:
            self.called.add(method)
        return reply.get("error", reply["parameters"])


@pytest.fixture
def client():
    client = Client()
    with client.socket:
        yield client


def test_every_method_answers_as_the_file_says(client):
    made = client.call("CreateCache", name="c", object_size=100, limit=1)["cache"]
    shown = client.call("GetCache", name="c", map=True)["cache"]
    assert shown.keys() == MEMBERS["Cache"].keys() - {"classes"}
    assert client.call("CreateCache", name="k", object_size=100, min_object_size=1)["cache"]["classes"]
    options = {name: made[name] for name in MEMBERS["io.slabd.CreateCache"][0]}
    assert client.call("CreateCache", **options)["cache"]["id"] == made["id"]

    attached = client.call("Attach", name="c")
    memory = mmap.mmap(client.fds[attached["fd"]], attached["size"])
    for fd in client.fds:
        os.close(fd)
    mine = dict(name="c", peer=attached["peer"])
    obj = client.call("Acquire", **mine)
    memory[obj["offset"]:obj["offset"] + 5] = b"hello"
    assert client.call("Acquire", **mine) == "io.slabd.CacheFull"
    client.call("Release", handle=obj["handle"], **mine)
    assert client.call("Release", handle=obj["handle"], **mine) == "io.slabd.StaleHandle"
    subprocess.run(["slabctl", "put", "c"], input=b"J", check=True)
    assert memory[obj["offset"]:obj["offset"] + 5] == b"Jello"

    queue = dict(name="c", queue="q")
    assert client.call("GetQueue", **queue) == "io.slabd.NoSuchQueue"
    client.call("CreateQueue", broadcast=True, depth=2, retain=1, max_deliveries=1, spin_us=1, **queue)
    assert client.call("CreateQueue", depth=3, **queue) == "io.slabd.QueueExists"
    assert client.call("GetQueue", **queue)["queue"].keys() == MEMBERS["Queue"].keys() - {
        "creator", "dead_sender"}
    assert client.call("DropMessages", name="c") == {"dropped": False}
    client.call("OpenQueue", **queue)
    fds = client.fds
    assert client.call("DestroyQueue", **queue) == "io.slabd.QueueBusy"
    for fd in fds:
        os.close(fd)
    assert client.call("ListQueues")["queues"]
    client.call("DestroyQueue", **queue)

    assert client.call("ListHolders", name="c")["objects"]
    assert client.call("ListCaches")["caches"]
    assert client.call("DestroyCache", name="c") == "io.slabd.CacheBusy"
    client.call("SetCache", name="c", prewarm=1, reserve=1, owner=os.getuid(), mode="0666")
    for method in "FindCache", "Grow", "Shrink", "Verify", "WakeWatchers", "RecallMagazines":
        client.call(method, name="c")
    watched = client.call("WatchCache", name="c")
    os.close(client.fds[watched["event_fd"]])
    client.call("Reload")
    assert client.call("GetMemory")["charged_bytes"]
    memory.close()
    client.call("DestroyCache", name="c", force=True)
    client.call("org.varlink.service.GetInfo")
    assert client.call("org.varlink.service.GetInterfaceDescription", interface="io.slabd") == {
        "description": INTERFACE.read_text()}
    assert client.call("Monitor") == "org.varlink.service.ExpectedMore"
    client.call("Monitor", more=True)
    assert client.called == {name for name, shape in MEMBERS.items() if isinstance(shape, tuple)}


def test_every_error_that_the_code_names_is_declared():
    paths = [Path("proto/varlink/errors.c"), *Path("daemon").rglob("*.c")]
    source = "".join(path.read_text() for path in paths)
    named = set(re.findall(r'"((?:io\.slabd|org\.varlink\.service)\.[A-Z]\w+)"', source))
    assert named == {name for name in MEMBERS if "." in name}


def test_another_parser_accepts_the_file(tmp_path):
    subprocess.run(["varlink-go-interface-generator", shutil.copy(INTERFACE, tmp_path)], check=True)
    assert "func CreateCache" in next(tmp_path.glob("*.go")).read_text()
