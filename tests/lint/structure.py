#!/usr/bin/python3
"""Checks that includes point one way, and the other rules of docs/architecture.md on layout."""
import graphlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# Each part may include its own files, those of the parts listed, and whatever those may. A part is a
# folder with those below it. The folders of one part may include each other, but not in a cycle of
# modules.
USES: dict[str, list[str]] = {
    "proto/util": [],
    "proto/options": ["proto/util"],
    "proto/shm": ["proto/options"],
    "proto/shm/cache": ["proto/shm"],
    "proto/shm/queue": ["proto/shm/cache"],
    "proto/varlink": ["proto/options"],
    "daemon/core": ["proto/options"],
    "daemon/store": ["daemon/core", "proto/shm/cache"],
    "daemon/cache": ["daemon/store", "proto/shm/queue"],
    "daemon/varlink": ["daemon/core", "proto/varlink"],
    "daemon/systemd": ["daemon/cache"],
    "daemon/migrate": ["daemon/systemd"],
    "daemon/config": ["daemon/migrate"],
    "daemon/methods": ["daemon/varlink", "daemon/config"],
    "daemon/supervisor": ["daemon/core", "proto/varlink"],
    "daemon": ["daemon/methods", "daemon/supervisor"],
    "client/lib": ["proto/shm/queue", "proto/varlink"],
    "client/cli": ["proto/shm/queue", "proto/varlink"],
    "client/python": ["client/lib"],
    "client/gstreamer": [],
    "client/examples": [],
}
# A cache's life calls on its memory, its peers and its queues, and those work on a struct cache.
PART_OF = dict.fromkeys(["daemon/memory", "daemon/peers", "daemon/queue"], "daemon/cache")
# Each of these declares the functions of its whole folder.
SHARED_HEADERS = {Path("client/python/native.h"), Path("client/python/object.h"),
                  Path("client/cli/verbs.h"), Path("daemon/methods/methods.h")}
FILES_IN_A_FOLDER_MAX = 30
WRITES_A_WORD = re.compile(
    r"(word_swap|atomic_(store|exchange|fetch|compare)\w*)\(\s*&?[\w.>-]*\b(words|tickets)\b")


def part_of(path: Path) -> str:
    return next(PART_OF.get(str(folder), str(folder)) for folder in path.parents
                if str(folder) in USES | PART_OF)


def reachable(part: str) -> set[str]:
    return {part}.union(*map(reachable, USES[part]))


def includes(path: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    return [Path(name) if "/" in name else path.parent / name for name in names]


def wrong_directions(path: Path) -> Iterator[str]:
    for header in includes(path):
        if part_of(header) not in reachable(part_of(path)):
            yield f"{path}: {path.parent} may not include {header}"


def foreign_declarations(header: Path) -> Iterator[str]:
    source = header.with_suffix(".c")
    definitions = source.read_text() if source.exists() else ""
    for name in re.findall(
            r"^(?!static|typedef|extern|_Static|[A-Z_]+\()\w[\w *]*?(\w+)\((?!\*)[^{;]*;",
            header.read_text(), re.MULTILINE):
        if not re.search(rf"^\w.*\b{name}\(", definitions, re.MULTILINE):
            yield f"{header}: {name}() is not defined in {source}"


def cycles(paths: list[Path]) -> Iterator[str]:
    """A module is a header together with the source of the same name."""
    modules: graphlib.TopologicalSorter[Path] = graphlib.TopologicalSorter()
    for path in paths:
        module = path.with_suffix("")
        modules.add(module, *{header.with_suffix("") for header in includes(path)} - {module})
    try:
        modules.prepare()
    except graphlib.CycleError as error:
        yield "these include each other: " + " <- ".join(map(str, error.args[1]))


def problems() -> Iterator[str]:
    paths = [path for top in ("proto", "daemon", "client") for path in Path(top).rglob("*.[ch]")
             if path.parent != Path("client/include")]
    for path in sorted(paths):
        if path.parts[1] != "shm" and WRITES_A_WORD.search(path.read_text()):
            yield f"{path}: only proto/shm may write a word"
        yield from wrong_directions(path)
        if path.suffix == ".h" and path not in SHARED_HEADERS:
            yield from foreign_declarations(path)
    yield from cycles(paths)
    for folder, count in Counter(path.parent for path in paths).items():
        if count > FILES_IN_A_FOLDER_MAX:
            yield f"{folder} has {count} files; join some"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
