"""Reading perf.data and perf script output, and turning them into a BOLT profile."""

import sys
from collections.abc import Iterator
from pathlib import Path

from .measure import ROOT, Bench, Row, ratio


def scaled(bench: Bench, megabytes: int) -> Path:
    original, file = bench.shared("recordings/autofdo/propeller_sample.perfdata"), bench.scratch / "scaled"
    bench.once([sys.executable, bench.shared("bench/scale_perfdata.py"), original, file, str(megabytes)])
    return file


def distinct_edges(bench: Bench, count: int) -> Path:
    """A perf.data in which no edge comes twice."""
    text, file = bench.scratch / "edges.txt", bench.scratch / f"edges-{count}"
    with text.open("w") as out:
        print("PERF_RECORD_MMAP2 1/1: [0x10000000(0x10000000) @ 0 00:00 0 0]: r-xp /missing", file=out)
        for first in range(0, count, 32):
            base = 0x10000000 + first * 7919 % count * 64
            sources = range(base + 31 * 64, base - 1, -64)
            print(*(f"{source:#x}/{source + 16:#x}/P/-/-/1" for source in sources), file=out)
    bench.once([bench.lbr, "export", text, "--to", "perf-data", "-o", file])
    return file


def reports(bench: Bench) -> Iterator[Row]:
    perf, data, text = bench.tool("perf"), scaled(bench, 200), bench.scratch / "script.txt"
    ours, theirs = bench.compare([bench.lbr, "report", data], [perf, "report", "-b", "--stdio", "-i", data])
    yield ratio("perf report -b / report, 200 MB", theirs, ours, at_least=25)
    yield Row("memory of report, 200 MB", ours.peak_mib, "MiB", at_most=64)

    script: list[str | Path] = [perf, "script", "-F", "ip,brstack", "--show-mmap-events", "-i", data]
    rounds = [
        (bench.once(script, stdout=text), bench.once([bench.lbr, "report", text])) for _ in range(bench.runs)
    ]
    writing, reading = (min(usages, key=lambda usage: usage.cpu) for usages in zip(*rounds, strict=True))
    yield ratio("perf script / report of its text", writing, reading, at_least=5)
    text.unlink()

    # Two runs on one file differ by about 1 MiB.
    large = bench.once([bench.lbr, "report", scaled(bench, 2000)])
    yield Row("memory of report, 2 GB", large.peak_mib, "MiB", at_most=ours.peak_mib + 2)
    data.unlink()


def scaling(bench: Bench) -> Iterator[Row]:
    small, large = distinct_edges(bench, 1_000_000), distinct_edges(bench, 4_000_000)
    few, many = bench.compare([bench.lbr, "report", small], [bench.lbr, "report", large])
    # Neither fits in the caches. Linear time gives 4, sorting adds to that, and quadratic would give 16.
    yield ratio("report of four million distinct edges / of one", many, few, at_most=6)


def bolt(bench: Bench) -> Iterator[Row]:
    """No public recording comes with its binary, so this one is made of the software engine's snapshots."""
    program = bench.compile(ROOT / "testdata/programs/dispatch.c", "-Wl,-q")
    snap = ["snap", "--engine", "software", "--on", "twice", "--count", "all", "-o", "hits.lbr"]
    bench.once([bench.lbr, *snap, "--", program, "30000"])
    bench.once([bench.lbr, "export", "hits.lbr", "--to", "perf-data", "-o", "perf.data"])
    aggregate: list[str | Path] = [bench.tool("llvm-bolt-19"), program, "--aggregate-only", "-o", "fdata"]
    export, convert, theirs = bench.compare(
        [bench.lbr, "export", "perf.data", "--to", "bolt", "-o", "preagg"],
        [*aggregate, "--pa", "-p", "preagg"],
        [*aggregate, "-p", "perf.data"],
    )
    ours = export.cpu + convert.cpu
    detail = f"{theirs.cpu:.3g} s / ({export.cpu:.3g} s + {convert.cpu:.3g} s)"
    yield Row("perf2bolt / export, then BOLT on the export", theirs.cpu / ours, "times", detail, at_least=10)


def rows(bench: Bench) -> Iterator[Row]:
    yield from scaling(bench)
    yield from bolt(bench)
    yield from reports(bench)
