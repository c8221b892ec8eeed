"""The programs in the docs of the release in $RELEASE, on today's library, daemon and package."""
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = Path(os.environ["RELEASE"])
BUILD = Path(os.environ["BUILD"]).resolve()
PAGES = [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.M | re.S)


def compile_as_released(source, program):
    """Against the release's header and library. It finds today's library only when it runs."""
    subprocess.run(["cc", source, f"-I{RELEASE}/client/include", f"-L{RELEASE}/build", "-lslabd",
                    "-o", program], check=True)


def run(*command, **arguments):
    return subprocess.check_output([BUILD / "slabd", "--", *command], text=True,
                                   timeout=60, **arguments)


@pytest.fixture(autouse=True)
def todays_library(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD))


def test_the_readmes_program(tmp_path):
    (tmp_path / "main.c").write_text(dict(blocks_of(PAGES[0]))["c"])
    compile_as_released(tmp_path / "main.c", tmp_path / "main")
    libraries = subprocess.check_output(["ldd", tmp_path / "main"], text=True)
    assert str(BUILD / "libslabd.so.0") in libraries
    assert "hello" in run(tmp_path / "main")


def test_the_demo_with_the_examples_as_they_were_built(tmp_path):
    for name in "slabd", "slabctl":
        (tmp_path / name).symlink_to(BUILD / name)
    (tmp_path / "examples").symlink_to(RELEASE / "build/examples")
    output = subprocess.check_output([RELEASE / "client/examples/demo.sh", tmp_path], text=True)
    assert "they are back" in output


@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in page.read_text()],
                         ids=lambda page: page.name)
def test_the_shell_sessions(page, tmp_path):
    blocks = blocks_of(page)
    for text in (text for language, text in blocks if language == "c"):
        source = tmp_path / re.match(r"/\* (\w+\.[ch])", text)[1]
        source.write_text(text)
        if source.suffix == ".c":
            compile_as_released(source, source.with_suffix(""))
    sessions = [(text, after) for (language, text), after in zip(blocks, [*blocks[1:], None])
                if language == "sh"]
    script = "".join(f"{text}\n" for text, _ in sessions)
    output = run("bash", "-e", "-c", script, cwd=tmp_path)
    assert output and '"error"' not in output
    # A dead receiver's message used to go to the back of its queue, and now comes first.
    assert all(after[1].replace("FIVE\nTWO", "TWO\nFIVE") in output for _, after in sessions if after)


@pytest.mark.parametrize("text", [text for page in PAGES for language, text in blocks_of(page)
                                  if language == "python" and "import torch" not in text],
                         ids=lambda _: "snippet")
def test_the_python_programs(text, tmp_path):
    (tmp_path / "example.py").write_text(text)
    assert run(sys.executable, tmp_path / "example.py") == "".join(
        line + "\n" for line in re.findall(r"# prints (.*)", text))
