"""Exact tracing against native runs, on the corpus."""

from collections.abc import Iterator
from statistics import geometric_mean

from . import corpus
from .corpus import Program, check_outputs, under
from .measure import WORKLOADS, Bench, Row, ratio
from .modes import record, snap, snap_at_crash

SNAP_TARGETS = {"gzip": 1.25, "bzip2": 1.35, "xz -T2": 1.35, "Python": 2.5, "sqlite": 2.2, "shell loop": 5}
RECORD_TARGETS = {"gzip": 1.6, "sqlite": 4.0}


def summary(mode: str, rows: dict[Program, Row], mean_target: float) -> Iterator[Row]:
    for which, is_held_out in [("", None), (", tuned on", False), (", held out", True)]:
        values = [row.value for program, row in rows.items() if is_held_out in (None, program.held_out)]
        if values:
            mean = geometric_mean(values)
            yield Row(f"{mode}, geometric mean of {len(values)}{which}", mean, "times", at_most=mean_target)


def programs(bench: Bench) -> Iterator[Row]:
    snaps, records = {}, {}
    for program in corpus.chosen(bench):
        job, name = program.sized(bench), program.name
        native, snapped, recorded = bench.compare(
            job, under(snap_at_crash(bench), job), under(record(bench), job)
        )
        check_outputs(program, native, snapped, recorded)
        snap_row = ratio(f"snap, {name} / native", snapped, native, at_most=SNAP_TARGETS.get(name))
        record_row = ratio(f"record, {name} / native", recorded, native, at_most=RECORD_TARGETS.get(name))
        yield from (snap_row, record_row)
        if not program.is_process_loop:
            snaps[program], records[program] = snap_row, record_row

    yield from summary("snap", snaps, 1.5)
    yield from summary("record", records, 2.0)
    if snaps:
        worst = max(snaps, key=lambda program: snaps[program].value)
        yield Row("snap, the worst", snaps[worst].value, "times", worst.name, at_most=3)


def threads(bench: Bench) -> Row:
    commands = [[bench.compile(WORKLOADS / "threads.c"), count] for count in ("1", "4")]
    traced = [[*snap(bench), *command] for command in commands]
    one, four, traced_one, traced_four = bench.compare(*commands, *traced)
    growth, traced_growth = four.cpu / one.cpu, traced_four.cpu / traced_one.cpu
    detail = f"CPU time grows {traced_growth:.2f} times, natively {growth:.2f}; "
    detail += f"wall time {traced_four.wall / traced_one.wall:.2f} and {four.wall / one.wall:.2f}"
    return Row("cost of 4 threads over 1 / natively", traced_growth / growth, "times", detail, at_most=1.1)


def memory(bench: Bench) -> Row:
    job = corpus.named("sqlite").sized(bench)
    usages = bench.compare(under(snap(bench), job), under(record(bench), job), runs=1)
    return Row("peak memory of lbr or sqlite", max(usage.peak_mib for usage in usages), "MiB", at_most=150)


def rows(bench: Bench) -> Iterator[Row]:
    yield from programs(bench)
    if not bench.programs:
        yield memory(bench)
        yield threads(bench)
