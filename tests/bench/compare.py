"""Runs every workload beside every peer, shuffled in one run, and writes tables and bench.json."""
import argparse
import collections
import contextlib
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plan import BY_DISTANCE, BY_LOAD, IN_PARALLEL, KILLED, MESSAGES, WORKLOADS
from report import print_results

HERE = Path(__file__).parent
# Each prints its figures as JSON lines, of a table, a row, a column and a value.
PROGRAMS = ["latency", "reclaim", "responsiveness", "full", "classes", "crowd", "scale.py",
            "arrays.py", "loader.py", "executor.py", "gstreamer.py"]
# A cache line is quicker than this between CPUs that share an L3, and slower between others.
NEAR_NS = 150
# A probe that finds this much of the best that the run has seen has had a core to itself.
QUIET_SHARE = 0.8
ROUNDS = 15
ICEORYX_POOLS = {"small": [(256, 1024), (4096, 64), (3 << 20, 24)], "frames": [(3110400, 8)]}

Sample = collections.namedtuple("Sample", "workload peer nanoseconds lines probes")


class Bench:
    def __init__(self, build, brief, scratch):
        self.build, self.brief, self.scratch = build, brief, scratch
        self.daemon = build / "installed/usr/bin/slabd"
        self.divisor = 100 if brief else 1
        self.environment = dict(os.environ, RUNTIME_DIRECTORY=scratch)

    def program(self, peer, workload):
        name = peer + "-4096" if peer == "boost" and "page" in workload else peer
        is_message = workload in MESSAGES or workload.startswith("kill-")
        return self.build / ("messages" if is_message else "peers") / name

    def has(self, peer, workload="pair"):
        served = peer != "iceoryx" or shutil.which("iox-roudi")
        return bool(served) and self.program(peer, workload).exists()

    def command(self, peer, workload, wrapper=()):
        divisor = self.divisor * (20 if peer == "iceoryx" and workload != "pipeline"
                                  else 5 if peer == "zenoh" else 1)
        daemon = []
        if peer in ("slabd", "inline", "pipe", "release"):
            ticks = ["--reap-interval", "5ms"] if "ticking" in workload else []
            binary = self.build / "peers/release-daemon" if peer == "release" else self.daemon
            daemon = [binary, *ticks, "--"]
        return [*daemon, *wrapper, self.program(peer, workload), workload, str(divisor)]

    def sample(self, peer, workload):
        try:
            output = subprocess.check_output(self.command(peer, workload), stdin=subprocess.DEVNULL,
                                             env=self.environment,
                                             timeout=5 if peer == "zenoh" else 120)
        except subprocess.TimeoutExpired:
            if peer != "zenoh":
                raise
            print(f"A run of {workload} on zenoh did not end, and is left out.")
            return None
        figures = [float(figure) for figure in output.splitlines()[-1].split()]
        return Sample(workload, peer, figures[0], figures[1:3], figures[3:5])

    @contextlib.contextmanager
    def iceoryx_daemon(self, pools):
        if not self.has("iceoryx"):
            yield None
            return
        config = Path(self.scratch, "roudi.toml")
        config.write_text("[general]\nversion = 1\n[[segment]]\n" + "".join(
            f"[[segment.mempool]]\nsize = {size}\ncount = {count}\n"
            for size, count in ICEORYX_POOLS[pools]))
        with subprocess.Popen(["iox-roudi", "-c", config], stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT) as daemon:
            try:
                if not any(b"ready for clients" in line for line in daemon.stdout):
                    raise RuntimeError("iox-roudi did not start; is another running?")
                yield daemon.pid
            finally:
                daemon.terminate()
                daemon.communicate()

    def timings(self, workloads, rounds):
        """By row, which is a workload and its conditions, and then by peer."""
        cells = [(peer, w) for w in workloads for peer in WORKLOADS[w]
                 if self.has(peer, w) and (w not in IN_PARALLEL or len(os.sched_getaffinity(0)) > 1)]
        # Those that are split by their conditions need more samples.
        runs = cells + [(peer, w) for peer, w in cells if w in BY_DISTANCE + BY_LOAD] * 2
        with self.iceoryx_daemon("small"):
            samples = [sample for _ in range(rounds) for run in random.sample(runs, len(runs))
                       if (sample := self.sample(*run))]
        probes = sorted(probe for sample in samples for probe in sample.probes)
        quiet_probe = QUIET_SHARE * probes[len(probes) * 98 // 100]
        times = collections.defaultdict(list)
        for sample in samples:
            row = row_of(sample, quiet_probe)
            times[sample.workload, row, sample.peer].append(sample.nanoseconds)
        rows = sorted((row, w) for w, row, peer in times if row and peer == "slabd")
        if probes[len(probes) // 50] >= quiet_probe:
            print("The host's speed never changed, so what is called quiet may have been busy.")
        return {row: {peer: summarise(times[w, row, peer])
                      for peer in WORKLOADS[w] if (peer, w) in cells}
                for workload in workloads for row, w in rows if w == workload}

    def tables(self, name):
        python = self.build / "conda/torch/bin/python"
        if name != "loader.py" and (name != "executor.py" or not python.exists()):
            python = Path(sys.executable)
        if not python.exists():
            print(f'{name} is skipped, until "make python-torch" has installed PyTorch')
            return {}
        program = [python, HERE / name] if name.endswith(".py") else [self.build / "bench" / name]
        command = ["--", *program]
        if name == "classes":
            command = ["--reap-interval", "500ms", *command]
        if name == "scale.py":
            command = ["--supervise", "--config", HERE / "scale.conf", *command,
                       self.build / "examples/holder"]
        if name == "gstreamer.py":
            libraries = self.build.resolve() / "installed/usr/lib"
            command[1:1] = ["env", f"LD_LIBRARY_PATH={libraries}",
                            f"GST_PLUGIN_PATH={libraries}/gstreamer-1.0"]
        tables = {}
        output = subprocess.check_output([self.daemon, *command, *["--brief"] * self.brief])
        for table, row, column, value in map(json.loads, output.splitlines()):
            tables.setdefault(table, {}).setdefault(row, {})[column] = value
        return tables

    def kills(self, rounds):
        table = {}
        with self.iceoryx_daemon("small"):
            for peer in (peer for peer in KILLED if self.has(peer, "stream")):
                for side in "sender", "receiver":
                    table.setdefault(peer, {}).update(self.kill_trials(peer, side, rounds))
        return table

    def kill_trials(self, peer, side, rounds):
        # These may take seconds to notice a death.
        rounds = (0 if self.brief else 5) if peer in ("iceoryx", "zenoh") else rounds
        outputs = [subprocess.check_output(self.command(peer, f"kill-{side}"), env=self.environment)
                   for _ in range(rounds)]
        trials = [list(map(float, output.splitlines()[-1].split())) for output in outputs]
        flowed = [trial for trial in trials if trial[0] >= 0]
        figures = {f"{side}: kills": len(trials), f"{side}: stuck": len(trials) - len(flowed)}
        if flowed:
            figures[f"{side}: lost a kill"] = statistics.mean(lost for lost, _ in flowed)
            figures[f"{side}: ms"] = statistics.median(ms for _, ms in flowed)
        return figures

    def instructions(self, workload):
        log = Path(self.scratch, "callgrind")
        wrapper = ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=churn_nearly_full*",
                   f"--callgrind-out-file={log}"]
        subprocess.check_output(self.command("slabd", workload, wrapper), stdin=subprocess.DEVNULL)
        return int(re.search(r"^summary: (\d+)", log.read_text(), re.M)[1])

    def pipelines(self, rounds, idle_seconds):
        runs = [self.pipeline(0) for _ in range(rounds - 1)] + [self.pipeline(idle_seconds)]
        return {peer: {figure: statistics.median(run[peer][figure] for run in runs)
                       for figure in last} | {"idle MiB": last["idle MiB"]}
                for peer, last in runs[-1].items()}

    def pipeline(self, idle_seconds):
        results, trees = {}, {}
        with self.iceoryx_daemon("frames") as roudi, contextlib.ExitStack() as running:
            for peer in filter(self.has, ["slabd", "iceoryx", "socket"]):
                process = running.enter_context(subprocess.Popen(
                    self.command(peer, "pipeline"), stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                running.callback(process.stdin.close)
                frame_ns = float(process.stdout.readline().split()[0])
                trees[peer] = family(process.pid) + ([roudi] if peer == "iceoryx" else [])
                # Nothing has given memory back yet, so what is there at the end is the peak.
                results[peer] = {"frames a second": 1e9 / frame_ns, "ended": time.monotonic(),
                                 "CPU seconds": cpu_seconds(trees[peer]),
                                 "peak MiB": memory_mib(trees[peer])}
            for peer, result in results.items():
                time.sleep(max(0, result.pop("ended") + idle_seconds - time.monotonic()))
                result["idle MiB"] = memory_mib(trees[peer])
        return results


def row_of(sample, quiet_probe):
    """A sample whose conditions changed while it ran is in no row."""
    conditions = []
    if sample.workload in BY_DISTANCE:
        conditions.append({"near" if line < NEAR_NS else "far" for line in sample.lines})
    if sample.workload in BY_LOAD:
        conditions.append({"quiet" if probe >= quiet_probe else "busy" for probe in sample.probes})
    if all(len(seen) == 1 for seen in conditions):
        return ", ".join([sample.workload, *map(set.pop, conditions)])
    return None


def summarise(times):
    if not times:
        return {"samples": 0}
    ordered = sorted(times)
    median = statistics.median(ordered)
    spread = (ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4]) / median
    return {"median_ns": round(median, 2), "spread": round(spread, 3), "samples": len(times)}


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid] + [member for child in children for member in family(int(child))]


def cpu_seconds(pids):
    stats = [Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids):
    """Private memory, and each shared-memory file once."""
    private, files = 0, {}
    for pid in pids:
        status = Path(f"/proc/{pid}/status").read_text()
        private += int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(descriptor).startswith(("/memfd:", "/dev/shm/")):
                    files[os.readlink(descriptor)] = descriptor.stat().st_blocks * 512
    return (private + sum(files.values())) / (1 << 20)


def measure(bench, parts, rounds):
    workloads = [part for part in parts if part in WORKLOADS]
    timings, tables = bench.timings(workloads, rounds) if workloads else {}, {}
    if "pipeline" in parts:
        tables["1080p to two readers"] = bench.pipelines(*((1, 0) if bench.brief else (7, 60)))
    if "kills" in parts:
        tables["kill -9"] = bench.kills(1 if bench.brief else 30)
    if "nearly-full" in parts and shutil.which("valgrind"):
        tables["churn at 99% of the limit"] = {
            size: {"instructions": bench.instructions(f"nearly-full-{size}")}
            for size in ("100k", "1m")}
    for program in PROGRAMS:
        if program in parts:
            tables |= bench.tables(program)
    return {"timings": timings, "tables": tables}


def main():
    everything = [*WORKLOADS, "pipeline", "kills", "nearly-full", *PROGRAMS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--brief", action="store_true", help="only show that it all runs")
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        results = measure(Bench(arguments.build, arguments.brief, scratch), arguments.only,
                          1 if arguments.brief else arguments.rounds)
    (arguments.build / "bench.json").write_text(json.dumps(results, indent=1) + "\n")
    print_results(results)


if __name__ == "__main__":
    main()
