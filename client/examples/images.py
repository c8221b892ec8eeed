"""A ProcessPoolExecutor program with one name changed, and two arguments added.

Of its 600 jobs, 25 are killed once, one always crashes, and one hangs. Only the last two fail.
"""
import os
import resource
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy

import slabd

JOBS, CRASHES, HANGS = 600, 100, 200


def misbehave(job: int, notes: Path) -> None:
    if job == CRASHES:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if job == HANGS:
        time.sleep(3600)
    if job % 24 == 1 and not (notes / str(job)).exists():
        (notes / str(job)).touch()
        os.kill(os.getpid(), signal.SIGKILL)


def invert(job: int, image: Any, notes: Path) -> Any:
    image ^= 255  # A retry still gets the image as it was submitted.
    misbehave(job, notes)
    return image


def main() -> None:
    with tempfile.TemporaryDirectory() as notes, slabd.Executor(4, retries=2, task_timeout=2) as pool:
        images = [numpy.full((480, 640), shade, numpy.uint8) for shade in range(256)]
        futures = [pool.submit(invert, job, images[job % 256], Path(notes)) for job in range(JOBS)]
        done = 0
        for job, future in enumerate(futures):
            try:
                done += bool((future.result() == 255 - job % 256).all())
            except slabd.WorkerDied as error:
                print(f"job {job}: {type(error).__name__}: {error}")
        killed = len(os.listdir(notes))
    print(f"{done} of {JOBS} jobs are done, and {killed} of them had been killed once")


if __name__ == "__main__":
    main()
