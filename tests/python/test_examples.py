"""The guide's programs and commands, and the examples that test_video.py leaves."""
import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_guides_programs_compile_and_its_commands_print_what_it_says(tmp_path):
    build = Path(os.environ["BUILD"]).resolve()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", Path("docs/queues.md").read_text(), re.M | re.S)
    programs = [text for language, text in blocks if language == "c"]
    for text in programs:
        source = tmp_path / re.match(r"/\* (\w+\.[ch])", text)[1]
        source.write_text(text)
        if source.suffix == ".c":
            subprocess.run(["cc", "-Wall", "-Werror", source, "-Iclient/include", f"-L{build}",
                            "-lslabd", f"-Wl,-rpath,{build}", "-o", source.with_suffix("")], check=True)
            subprocess.run(["c++", "-xc++", "-fsyntax-only", source, "-Iclient/include"], check=True)

    sessions = [(text, printed) for (language, text), (_, printed) in zip(blocks, blocks[1:])
                if language == "sh"]
    assert len(programs) >= 4 and len(sessions) >= 4
    for commands, printed in sessions:
        output = subprocess.check_output(["bash", "-e", "-c", commands], cwd=tmp_path, text=True,
                                         timeout=60)
        assert output == printed


def test_every_job_is_done_though_workers_are_killed():
    assert "100 of 100 jobs were done, and found 78498 primes" in subprocess.check_output(
        ["workers", "3", "100"], text=True)


def test_the_python_pool_finishes_the_job_of_a_killed_worker():
    output = subprocess.check_output([sys.executable, "client/examples/workers.py"])
    assert output.endswith(b" 328350\n")


def test_python_claims_the_handles_that_c_sends():
    data = os.urandom(1000001)
    pipeline = f"send | {sys.executable} client/examples/receive.py"
    assert subprocess.check_output(["bash", "-o", "pipefail", "-c", pipeline], input=data) == data
