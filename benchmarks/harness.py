"""Runs each side of a comparison in fresh processes, in turns, and reports their ratios.

A side is a generator function. What comes before its first `yield` (imports) is not timed, nor is
what comes after its second `yield`, which returns the numbers that the sides must agree on. At the
tiny size, which only shows that a benchmark works, the sides share this process.
"""

import os
import pickle
import resource
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Measured:
    seconds: float
    megabytes: float
    numbers: object = None

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


@dataclass
class Bench:
    data: Path
    tiny: bool
    repeats: int

    def size(self, full, tiny):
        return tiny if self.tiny else full

    def table(self, name, write):
        """The folder that `write` fills, which is done once."""
        folder = self.data / f"{name}{'-tiny' * self.tiny}"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            write(partial)
            partial.rename(folder)
            if not self.tiny and hasattr(os, "sync"):
                # Otherwise the first side would wait while the table goes to the disk.
                os.sync()
        return folder

    def measure(self, *sides, repeats=None):
        """Each side is a `functools.partial`. Gives its median time and highest peak memory."""
        run = _run if self.tiny else _in_process
        turns = [
            [run(side) for side in sides] for _ in range(min(repeats or self.repeats, self.repeats))
        ]
        return [
            Measured(
                statistics.median(one.seconds for one in runs),
                max(one.megabytes for one in runs),
                runs[0].numbers,
            )
            for runs in zip(*turns, strict=True)
        ]


def agree(ours, theirs, tolerance=1e-9):
    """Stops the benchmark unless both sides gave the same numbers."""
    one, other = (np.asarray(side.numbers, float) for side in (ours, theirs))
    if not np.isfinite(one).any():
        raise AssertionError("there are no numbers to compare")
    np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def report(what, ours, peer, theirs):
    print(
        f"  {what}: {ours}; {peer}: {theirs}\n"
        f"    time {ours.seconds / theirs.seconds:.2f} ({theirs.seconds / ours.seconds:.1f} times "
        f"as fast), memory {ours.megabytes / theirs.megabytes:.2f}",
        flush=True,
    )


def _in_process(side):
    command = [sys.executable, "-m", "benchmarks.harness"]
    done = subprocess.run(
        command, input=pickle.dumps(side), stdout=subprocess.PIPE, cwd=ROOT, check=True
    )
    return Measured(**pickle.loads(done.stdout))


def _peak_megabytes():
    """On Linux ru_maxrss starts at the parent's size, so this process's own mark is read."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    own = int(status.read_text().split("VmHWM:")[1].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 2**10


def _run(side):
    steps = side()
    next(steps)
    start = time.perf_counter()
    next(steps)
    measured = Measured(time.perf_counter() - start, _peak_megabytes())
    try:
        next(steps)
    except StopIteration as end:
        measured.numbers = end.value
    return measured


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        pickle.dump(vars(_run(pickle.load(sys.stdin.buffer))), results)
