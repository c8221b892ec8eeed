"""Real gst-launch-1.0 processes, against what the same pipeline gives with no slabd in it."""
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import cache_names, daemon, eventually  # noqa: F401

import slabd

LAUNCH = os.environ.get("GST_LAUNCH", "gst-launch-1.0")
CACHE = f"gstreamer-{os.getuid()}"
BALL = "videotestsrc pattern=ball"
GREY = "video/x-raw,format=GRAY8,width=64,height=48"
FRAME_SIZE = 64 * 48
LIVE = f"{BALL} is-live=true ! {GREY},framerate=100/1"
SINK = "slabdsink stream=s sync=false wait-for-readers=1"
SOURCE = "slabdsrc stream=s lossless=true"
RECORD = "filesink buffer-mode=unbuffered location"
WATCH = "fakesink silent=false"


class Pipeline(subprocess.Popen):
    def __init__(self, line, log, environment):
        self.log = log
        with open(log, "w") as output:
            super().__init__(
                [LAUNCH, "-v", *line.split()], stdout=output, stderr=output, cwd=log.parent,
                env=environment | {"GST_DEBUG": "slabd:5,GST_TRACER:7", "GST_TRACERS": "leaks"})

    def said(self):
        """Without what the leak tracer says of itself."""
        return re.sub(r".*gsttracer(record)?\.c.*\n", "", self.log.read_text(errors="replace"))

    def copies(self):
        return self.said().count("copied a buffer")

    def buffers(self):
        """The time in seconds, the offset and the flags of each that a fakesink has shown."""
        shown = re.findall(r"pts: (\d+):(\d+):([\d.]+).*? offset: (-?\d+).*? flags: \w+ (.*?),",
                           self.said())
        return [(int(h) * 3600 + int(m) * 60 + float(s), int(offset), flags)
                for h, m, s, offset, flags in shown]

    def await_buffers(self, count=10):
        wanted = len(self.buffers()) + count
        eventually(lambda: len(self.buffers()) >= wanted or self.poll() is not None)
        assert self.poll() is None, self.said()

    def finish(self):
        assert self.wait(30) == 0, self.said()
        assert "object-alive" not in self.said()

    def interrupt(self):
        # gst-launch-1.0 handles the signal only once it has started the pipeline.
        eventually(lambda: "New clock" in self.said())
        self.send_signal(signal.SIGINT)
        self.finish()

    def expect_error(self, text):
        assert self.wait(30) != 0 and text in self.said(), self.said()


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(line, environment=None):
        started.append(Pipeline(line, tmp_path / f"{len(started)}.log", environment or os.environ))
        return started[-1]

    yield start
    for pipeline in started:
        pipeline.kill()
        pipeline.wait()


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    path = tmp_path_factory.mktemp("film") / "film.mp4"
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=size=322x182:rate=25",
                    "-frames:v", "60", "-c:v", "libx264", "-pix_fmt", "yuv420p", path], check=True,
                   env=os.environ | {"LD_LIBRARY_PATH": ""})
    return f"filesrc location={path} ! qtdemux"


def subscribers(name="s"):
    queues = slabd.connect().call("io.slabd.ListQueues")["queues"]
    return sum(queue["receivers"] for queue in queues if queue["name"] == name)


def compare(launch, tmp_path, before, after="identity"):
    """Returns the two ends, once they have given the same bytes as one pipeline does."""
    ends = launch(f"{before} ! {SINK}"), launch(f"{SOURCE} ! {after} ! {RECORD}=got")
    launch(f"{before} ! {after} ! filesink location=expected").wait(60)
    for end in ends:
        end.finish()
    assert (tmp_path / "got").read_bytes() == (tmp_path / "expected").read_bytes() != b""
    eventually(lambda: CACHE not in cache_names())
    return ends


@pytest.mark.parametrize("before", [
    f"{BALL} num-buffers=40 ! video/x-raw,format=I420,width=320,height=182",
    f"{BALL} num-buffers=40 ! {GREY} ! videoconvert ! video/x-raw,format=RGB",
    f"{BALL} num-buffers=10 ! {GREY},framerate=5/1 ! videorate ! video/x-raw,framerate=60/1",
    "audiotestsrc num-buffers=40",
    "audiotestsrc num-buffers=40 ! audio/x-raw,layout=non-interleaved,channels=2",
])
def test_buffers_arrive_whole_and_uncopied(launch, tmp_path, before):
    assert [end.copies() for end in compare(launch, tmp_path, before)] == [0, 0]


def test_a_decoder_writes_into_the_stream(launch, tmp_path, film):
    after = "videoconvert ! video/x-raw,format=RGBA"
    sink, _ = compare(launch, tmp_path, f"{film} ! avdec_h264", after)
    assert sink.copies() == 0


def test_h264_is_decoded_on_the_other_side(launch, tmp_path, film):
    compare(launch, tmp_path, film, "avdec_h264")


def test_a_buffer_from_elsewhere_is_copied_once(launch, tmp_path):
    ends = compare(launch, tmp_path, f"{BALL} num-buffers=20 ! identity drop-allocation=true")
    assert [end.copies() for end in ends] == [20, 0]


def test_bytes_with_no_caps_arrive(launch, tmp_path):
    compare(launch, tmp_path, f"filesrc location={Path('README.md').resolve()} blocksize=100")


def test_caps_change_in_mid_stream(launch, tmp_path):
    formats = ["I420", "RGB", "GRAY8"] * 10
    parts = " ".join(f"{BALL} num-buffers={1 + number % 2} ! "
                     f"video/x-raw,format={name},width={16 + 8 * number},height=16 ! c."
                     for number, name in enumerate(formats))
    _, source = compare(launch, tmp_path, f"concat name=c {parts} c.")
    assert re.findall(r"FileSink.* caps = .*?format=.string.(\w+)", source.said()) == formats


def test_a_stream_is_passed_on_uncopied(launch, tmp_path):
    before = f"{BALL} num-buffers=60 ! {GREY}"
    middle = launch(f"{SOURCE} ! slabdsink stream=next sync=false wait-for-readers=1")
    for pipeline in [launch(f"{before} ! {SINK}"), middle,
                     launch(f"{before} ! filesink location=expected"),
                     launch("slabdsrc stream=next lossless=true ! filesink location=got")]:
        pipeline.finish()
    assert (tmp_path / "got").read_bytes() == (tmp_path / "expected").read_bytes()
    assert middle.copies() == 0


def test_a_stopped_source_drops_and_a_lossless_one_misses_nothing(launch):
    stopped, lossless = launch(f"slabdsrc stream=s ! {WATCH}"), launch(f"{SOURCE} ! {WATCH}")
    sink = launch(f"{LIVE} ! slabdsink stream=s wait-for-readers=2")
    stopped.await_buffers()
    stopped.send_signal(signal.SIGSTOP)
    lossless.await_buffers(130)
    stopped.send_signal(signal.SIGCONT)
    eventually(lambda: any("discont" in flags for _, _, flags in stopped.buffers()[1:]))
    sink.interrupt()
    offsets = [offset for _, offset, _ in lossless.buffers()]
    assert offsets == list(range(len(offsets)))
    seen = stopped.buffers()
    breaks = [(later[1] != earlier[1] + 1, "discont" in later[2])
              for earlier, later in zip(seen, seen[1:])]
    assert (True, True) in breaks and (True, False) not in breaks and (False, True) not in breaks


def test_a_source_that_may_drop_gets_a_whole_burst(launch):
    source = launch("slabdsrc stream=s ! fakesink silent=false")
    eventually(lambda: "New clock" in source.said())
    launch(f"audiotestsrc num-buffers=300 samplesperbuffer=44 ! {SINK}").finish()
    source.finish()
    assert len(source.buffers()) == 300


def test_a_sink_that_has_waited_for_its_reader_starts_from_then(launch):
    sink = launch(f"{BALL} num-buffers=40 ! {GREY} ! slabdsink stream=s wait-for-readers=1")
    eventually(lambda: "New clock" in sink.said())
    time.sleep(1.5)
    source = launch(f"slabdsrc stream=s ! {WATCH}")
    source.finish()
    assert source.buffers()[-1][0] > 0


def test_the_consumer_outlives_its_producers(launch):
    source = launch(f"slabdsrc stream=s ! {WATCH}")
    for run in range(3):
        sink = launch(f"{LIVE} ! slabdsink stream=s")
        eventually(lambda: sum("discont" in flags for _, _, flags in source.buffers()) > run)
        source.await_buffers(20)
        sink.kill()
        sink.wait()
    source.interrupt()
    seen = source.buffers()
    restarts = [(earlier, later) for earlier, later in zip(seen, seen[1:]) if later[1] < earlier[1]]
    assert len(restarts) == 2
    assert all(later[0] > earlier[0] and "discont" in later[2] for earlier, later in restarts)
    eventually(lambda: CACHE not in cache_names())


def test_the_producer_outlives_a_consumer_that_held_it_back(launch):
    sink = launch(f"{BALL} ! {GREY} ! {SINK}")
    for _ in range(3):
        source = launch(f"{SOURCE} ! identity sleep-time=5000 ! {WATCH}")
        source.await_buffers()
        source.kill()
    sink.interrupt()


def test_ctrl_c_ends_every_wait(launch):
    launch(f"{BALL} ! {SINK}").interrupt()
    launch(f"{SOURCE} ! fakesink async=false").interrupt()
    source = launch(f"{SOURCE} ! {WATCH}")
    sink = launch(f"{BALL} ! {GREY} ! {SINK}")
    source.await_buffers()
    source.send_signal(signal.SIGSTOP)
    eventually(lambda: slabd.connect().open(CACHE).queue("s").stats()["waiting"] == 16)
    sink.interrupt()


def test_a_name_is_used_again_and_a_late_source_ignores_the_earlier_end(launch, tmp_path):
    keeper = slabd.connect()
    first = launch(f"{SOURCE} ! filesink location=first")
    eventually(subscribers)
    kept = keeper.open(CACHE).queue("s")
    for source, name, count in [(first, "first", 3), (None, "second", 5)]:
        source = source or launch(f"{SOURCE} ! filesink location={name}")
        launch(f"{BALL} num-buffers={count} ! {GREY} ! {SINK}").finish()
        source.finish()
        assert (tmp_path / name).stat().st_size == count * FRAME_SIZE
    assert kept.stats()["senders"] == 0


def test_both_ends_outlive_the_daemon(launch, tmp_path):
    socket = tmp_path / "socket"
    environment = os.environ | {"SLABD_SOCKET": str(socket)}
    own = subprocess.Popen(["slabd", "--socket", socket])
    try:
        eventually(socket.exists)
        source = launch(f"slabdsrc stream=s ! {WATCH}", environment)
        sink = launch(f"{LIVE} ! slabdsink stream=s", environment)
        source.await_buffers()
        own.kill()
        own.wait()
        source.await_buffers(50)
        own = subprocess.Popen(["slabd", "--socket", socket])
        eventually(lambda: subprocess.run(["slabctl", "queues"], env=environment, text=True,
                                          capture_output=True).stdout.count("s.caps"))
        source.await_buffers(50)
        sink.interrupt()
        source.interrupt()
    finally:
        own.terminate()
        own.wait()


def test_each_error_says_what_to_do(launch, tmp_path):
    nowhere = os.environ | {"SLABD_SOCKET": str(tmp_path / "none")}
    launch(f"{SOURCE} ! fakesink", nowhere).expect_error("systemctl start slabd")
    launch(f"{BALL} ! slabdsink").expect_error('Set the property "stream"')
    launch(f"{BALL} ! slabdsink stream={'x' * 59}").expect_error("up to 58 characters")
    launch(f"{BALL} num-buffers=1 ! slabdsink stream={'x' * 58} cache=long").finish()
    launch(f"{BALL} ! slabdsink stream=s cache=t limit-bytes=65536").expect_error("higher limit-bytes")
    source = launch(f"slabdsrc stream=s sources=1 ! {WATCH}")
    eventually(subscribers)
    launch(f"{LIVE} ! slabdsink stream=s")
    source.await_buffers()
    launch(f"{LIVE} ! slabdsink stream=s").expect_error("has a sink already")
    launch(f"{LIVE} ! slabdsink stream=t " * 2).expect_error("has a sink already")
    launch(f"{SOURCE} ! fakesink").expect_error('a higher "sources"')
    launch(f"{SOURCE} sources=2 ! fakesink").expect_error("is in use with sources=1")
    source.await_buffers()


def test_a_stream_has_as_many_sources_as_it_may(launch, tmp_path):
    sources = launch(" ".join(f"{SOURCE} sources=200 ! filesink async=false location=got-{number}"
                              for number in range(200)))
    eventually(subscribers)
    launch(f"{BALL} num-buffers=20 ! {GREY} ! {SINK} wait-for-readers=200").finish()
    sources.finish()
    assert [path.stat().st_size for path in tmp_path.glob("got-*")] == [20 * FRAME_SIZE] * 200


def test_the_manuals_python_program_reads_the_frames(launch, tmp_path):
    program = re.search(r"```python\n(.*?)```", Path("docs/gstreamer.md").read_text(), re.S)[1]
    sink = launch("videotestsrc num-buffers=3 pattern=red ! video/x-raw,format=RGB,width=33,height=20 "
                  "! slabdsink stream=camera wait-for-readers=1")
    eventually(lambda: "New clock" in sink.said())
    said = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)
    assert said == "(20, 33, 3) [255.   0.   0.]\n" * 3
    sink.finish()
