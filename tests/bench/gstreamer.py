"""The CPU time of both ends of a 1080p stream, with the test source's, beside shmsink and shmsrc."""
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CAPS = "video/x-raw,format=I420,width=1920,height=1080,framerate=240/1"


def cpu_seconds():
    """Of the children that have ended, and of the daemon that this runs under."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    daemon = int(Path(f"/proc/{os.getppid()}/schedstat").read_text().split()[0]) / 1e9
    return usage.ru_utime + usage.ru_stime + daemon


def launch(line):
    return subprocess.Popen(["gst-launch-1.0", "-q", *line.split()], stderr=subprocess.DEVNULL)


def measure(frames, sink, source, socket):
    before = cpu_seconds()
    producer = launch(f"videotestsrc pattern=black num-buffers={frames} ! {CAPS} ! {sink}")
    while socket and not socket.exists():
        time.sleep(0.005)
    assert launch(f"{source} num-buffers={frames} ! {CAPS} ! fakesink").wait(60) == 0
    # shmsink reports an error if its consumer leaves first.
    producer.wait(60)
    return 1000 * (cpu_seconds() - before) / frames


def main():
    rounds, frames = (1, 10) if "--brief" in sys.argv else (5, 480)
    if not shutil.which("gst-inspect-1.0") or any(
            subprocess.call(["gst-inspect-1.0", name], stdout=subprocess.DEVNULL)
            for name in ["slabdsink", "shmsink"]):
        print("gstreamer.py is skipped: it needs gstreamer1.0-plugins-bad", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as directory:
        socket = Path(directory, "socket")
        ways = {"slabd": ("slabdsink stream=s wait-for-readers=1", "slabdsrc stream=s lossless=true",
                          None),
                "shmsink": (f"shmsink socket-path={socket}", f"shmsrc socket-path={socket}", socket)}
        runs = [{way: measure(frames, *ends) for way, ends in ways.items()} for _ in range(rounds)]
    for way in ways:
        median = statistics.median(run[way] for run in runs)
        print(json.dumps(["GStreamer at 1080p", way, "ms of CPU a frame", median]))


if __name__ == "__main__":
    main()
