"""Capturing a closure in process."""

import json
import statistics
import subprocess
from collections.abc import Iterator

from .measure import ROOT, Bench, Row


def rows(bench: Bench) -> Iterator[Row]:
    command = ["cargo", "bench", "--quiet", "--workspace", "--bench", "overhead"]
    outputs = [
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE) for _ in range(bench.runs)
    ]
    runs = [json.loads(output.stdout) for output in outputs]

    def median(name: str) -> float:
        return float(statistics.median(run[name] for run in runs))

    yield Row("a first capture", median("first_ms"), "ms", at_most=10)
    yield Row("a warm capture of an empty closure", median("empty_ns"), "ns", at_most=200)
    yield Row("a warm capture that returns 32 branches", median("full_ns"), "ns", at_most=200)
    yield Row("a sort under capture / native", median("sort_capture"), "times", at_most=2.5)
    yield Row("a sort under profile / native", median("sort_profile"), "times")
