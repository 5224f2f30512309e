"""The software engine against native runs."""

from collections.abc import Iterator

from .measure import WORKLOADS, Bench, Row, ratio
from .programs import compressor, python, record, snap, sqlite


def rows(bench: Bench) -> Iterator[Row]:
    peak = 0.0
    for name, command, snap_target, record_target in [
        ("gzip", compressor(bench, "gzip"), 1.25, 1.6),
        ("xz", compressor(bench, "xz"), 1.35, None),
        ("sqlite query", sqlite(bench), 2.2, 4.0),
        ("Python loop", python(bench), 2.5, None),
    ]:
        native, snapped, recorded = bench.compare(command, snap(bench, command), record(bench, command))
        yield ratio(f"snap, {name} / native", snapped, native, at_most=snap_target)
        yield ratio(f"record, {name} / native", recorded, native, at_most=record_target)
        peak = max(peak, snapped.peak_mib, recorded.peak_mib)
    yield Row("peak memory of lbr or the program", peak, "MiB", at_most=150)

    threads = bench.compile(WORKLOADS / "threads.c")
    commands = [[threads, count] for count in ("1", "4")]
    one, four, traced_one, traced_four = bench.compare(*commands, *(snap(bench, each) for each in commands))
    growth, traced_growth = four.cpu / one.cpu, traced_four.cpu / traced_one.cpu
    detail = f"CPU time grows {traced_growth:.2f} times, natively {growth:.2f}; "
    detail += f"wall time {traced_four.wall / traced_one.wall:.2f} and {four.wall / one.wall:.2f}"
    yield Row("cost of 4 threads over 1 / natively", traced_growth / growth, "times", detail, at_most=1.1)
