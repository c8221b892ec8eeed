"""The video example, checked against ffmpeg's own decoding of the same H.264 stream."""
import os
import random
import re
import signal
import subprocess

import pytest
from conftest import eventually

import slabd

FRAMES_OF_A_SIZE, SIZES = 150, [(160, 120), (322, 182)]
FRAMES = FRAMES_OF_A_SIZE * len(SIZES)
FFMPEG = ["ffmpeg", "-v", "error"]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Its path, and each frame's name and bytes."""
    directory, expected = tmp_path_factory.mktemp("video"), {}
    for part, (width, height) in enumerate(SIZES):
        path = directory / f"{part}.ts"
        subprocess.run([*FFMPEG, "-f", "lavfi", "-i", f"testsrc2=size={width}x{height}:rate=25",
                        "-frames:v", str(FRAMES_OF_A_SIZE), "-c:v", "libx264", "-pix_fmt", "yuv420p",
                        "-output_ts_offset", str(10 * part + 10), path], check=True)
        raw = subprocess.check_output([*FFMPEG, "-i", path, "-f", "rawvideo", "-"])
        times = subprocess.check_output(["ffprobe", "-v", "error", "-show_entries", "frame=pts_time",
                                         "-of", "default=nw=1:nk=1", path]).split()
        size = width * height * 3 // 2
        for at, seconds in enumerate(times):
            name = f"{len(expected):06}-{round(float(seconds) * 1e6)}us-{width}x{height}.yuv"
            expected[name] = raw[at * size:(at + 1) * size]
    whole = b"".join(path.read_bytes() for path in sorted(directory.iterdir()))
    (directory / "whole.ts").write_bytes(whole)
    assert len(set(expected.values())) == FRAMES
    return directory / "whole.ts", expected


def recorded_in(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.yuv")}


def detected_in(text):
    return {int(number) for number in re.findall(r"frame (\d+) has a brightness", text)}


def test_every_frame_is_recorded_though_each_stage_is_killed_and_a_detector_stops(tmp_path, video):
    path, expected = video
    dice, log = random.Random(os.environ.get("SEED", 1)), open(tmp_path / "log", "a")
    commands = {"decoder": ["decoder", path], "recorder": ["recorder", tmp_path], "viewer": ["viewer"],
                "detector": ["detector"]}

    # A detector whose output is full stops with a frame in hand.
    full, writer = os.pipe()
    os.write(writer, bytes(65536))
    stopped = subprocess.Popen(["detector"], stdout=writer)
    stages = {name: subprocess.Popen(commands[name], stdout=log) for name in ["decoder", "viewer"]}
    try:
        eventually(lambda: any(queue["name"] == "detect" and queue["leased"] for queue
                               in slabd.connect().call("io.slabd.ListQueues")["queues"]))
        stopped.send_signal(signal.SIGSTOP)
        stages |= {name: subprocess.Popen(commands[name], stdout=log)
                   for name in ["recorder", "detector"]}
        for turn, name in enumerate(dice.sample(list(commands) * 4, 16)):
            eventually(lambda: len(list(tmp_path.glob("*.yuv"))) >= 8 * turn)
            stages[name].kill()
            stages[name].wait()
            stages[name] = subprocess.Popen(commands[name], stdout=log)
        assert [stage.wait(60) for stage in stages.values()] == [0] * len(stages)
        assert stopped.wait(60) == -signal.SIGKILL
    finally:
        for stage in [stopped, *stages.values()]:
            stage.kill()
            stage.wait()
        os.close(full)
        os.close(writer)
        log.close()

    assert recorded_in(tmp_path) == expected
    said = (tmp_path / "log").read_text()
    names = re.findall(r"^\d+-.*yuv$", said, re.M)
    assert names == sorted(set(names))
    assert detected_in(said) == set(range(FRAMES))
    eventually(lambda: slabd.connect().open("video").info()["active_objects"] == 0)


def test_the_script_ends_by_itself_while_a_slow_viewer_skips_frames(tmp_path, video):
    path, expected = video
    said = subprocess.check_output(["client/examples/video.sh", path, tmp_path], text=True, timeout=60)
    assert recorded_in(tmp_path) == expected and detected_in(said) == set(range(FRAMES))
    shown = re.findall(r"showing frame (\d+) .* skipping (\d+)", said)
    seen = [tuple(map(int, frame)) for frame in shown]
    assert all(later - earlier == skipped + 1 for (earlier, _), (later, skipped) in zip(seen, seen[1:]))


def test_a_service_answers_each_of_its_clients():
    assert sorted(subprocess.check_output("squares", text=True).splitlines()) == [
        "1 squared is 1", "2 squared is 4", "3 squared is 9"]
