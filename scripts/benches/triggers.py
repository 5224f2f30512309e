"""What a hit costs in the software engine. The uprobe that it is compared with needs root."""

import json
from collections.abc import Iterator

from .measure import WORKLOADS, Bench, Command, Row

CALLS = 200_000_000
GROUPED = 10_000_000
PROBED = 1_000_000


def rows(bench: Bench) -> Iterator[Row]:
    program = bench.compile(WORKLOADS / "hits.c")

    def snap(calls: int, *options: str) -> Command:
        return [bench.lbr, "snap", "--engine", "software", *options, "--", program, str(calls)]

    base, on_entry, on_return, skipped = bench.compare(
        snap(CALLS, "--on", "exit"),
        snap(CALLS, "--on", "exit", "--on", "check", "--if", "arg0 < 0"),
        snap(CALLS, "--on", "check", "--if", "ret > 100"),
        snap(CALLS, "--on", "check", "--skip", str(CALLS - 1)),
    )
    false_if = (on_entry.cpu - base.cpu) / CALLS * 1e9
    yield Row("a false --if on an argument", false_if, "ns", at_most=5)
    yield Row("a false --if on the result", (on_return.cpu - base.cpu) / CALLS * 1e9, "ns", "times each call")
    yield Row("a hit passed over by --skip", (skipped.cpu - base.cpu) / CALLS * 1e9, "ns")

    for key in ("thread", "path,ret"):
        groups = bench.scratch / "groups.json"
        usage = bench.once(
            snap(GROUPED, "--on", "check", "--group-by", key, "--format", "json"), stdout=groups
        )
        counted = sum(json.loads(line)["count"] for line in groups.read_text().splitlines())
        yield Row(f"--group-by {key}", counted / usage.cpu / 1e6, "M hits/s", at_least=1)
        yield Row(f"--group-by {key}, hits lost", GROUPED - counted, "hits", at_most=0, at_least=0)

    plain, probed = bench.compare([program, str(PROBED)], [program, str(PROBED), "uprobe"])
    uprobe = (probed.cpu - plain.cpu) / PROBED * 1e9
    yield Row(
        "a uprobe / a false --if", uprobe / false_if, "times", f"{uprobe:.0f} ns a uprobe", at_least=200
    )
