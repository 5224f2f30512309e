"""How often `lbr why` names the deciding line of a failure, and what it costs."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import modes
from .corpus import lua, sqlite
from .measure import ROOT, WORKLOADS, Bench, Command, Row
from .why_corpus import Trial, trials
from .why_programs import HOME

BILLION = 10**9
FLAKY_TRIES = 5


@dataclass(frozen=True)
class Result:
    trial: Trial
    rank: int | None
    """Of the deciding line among the suspects, from 1."""
    recorded_rank: int | None
    """The same from two plain recordings."""
    orderless_rank: int | None
    lines_to_read: int
    """Those that only the bad run reached."""


def suspects(bench: Bench, *words: str | Path) -> list[Any]:
    found: list[Any] = json.loads(bench.output([bench.lbr, "why", "--format=json", *words]))["suspects"]
    return found


def rank_of(found: list[Any], file: Path, lines: range) -> int | None:
    """The branch counts for its own line, and for those of the inlined calls around it."""
    for rank, suspect in enumerate(found, 1):
        at = suspect["at"]
        chain = [
            (at["file"], at["line"]),
            *((call["call_file"], call["call_line"]) for call in at["inlined"]),
        ]
        if any(name and Path(name).name == file.name and line in lines for name, line in chain):
            return rank
    return None


def record(bench: Bench, command: Command, output: str, *options: str) -> None:
    """The command may fail."""
    subprocess.run(
        [*modes.record(bench, *options, output=output), *command], cwd=bench.scratch, capture_output=True
    )


def covered_lines(bench: Bench, recording: str) -> set[tuple[str, str]]:
    """The lines of the program's own source that ran, from an export in callgrind's format."""
    names: dict[str, str] = {}
    lines, file = set(), ""
    for row in bench.output([bench.lbr, "export", "--to=callgrind", "-o", "-", recording]).splitlines():
        key, _, value = row.partition("=")
        if key in ("fl", "fi", "fe", "cfi", "cfl", "jfi"):
            number, _, name = value.partition(" ")
            names.setdefault(number, name)
            if key in ("fl", "fi", "fe"):
                file = names[number]
        elif row.startswith("0x") and (file.startswith(str(HOME)) or "/registry/src/" in file):
            lines.add((Path(file).name, row.split()[1]))
    return lines


def result_of(bench: Bench, trial: Trial) -> Result:
    record(bench, trial.good, "good.lbr")
    record(bench, trial.bad, "bad.lbr")
    record(bench, trial.bad, "orderless.lbr", "--order=0")
    ways: list[list[str]] = [
        ["--", *trial.good, ":::", *trial.bad],
        ["good.lbr", "bad.lbr"],
        ["good.lbr", "orderless.lbr"],
    ]
    live, recorded, orderless = (rank_of(suspects(bench, *words), trial.file, trial.lines) for words in ways)
    only_bad = covered_lines(bench, "bad.lbr") - covered_lines(bench, "good.lbr")
    return Result(trial, live, recorded, orderless, len(only_bad))


def within(name: str, ranks: list[int | None], most: int, at_least: float | None = None) -> Row:
    hits = sum(rank is not None and rank <= most for rank in ranks)
    where = "first" if most == 1 else f"in the first {most}"
    return Row(f"{name}: {where}", 100 * hits / len(ranks), "%", f"{hits} of {len(ranks)}", at_least=at_least)


def accuracy(half: str, results: list[Result], has_targets: bool) -> Iterator[Row]:
    for most, target in ((1, 70), (3, 90)):
        yield within(half, [result.rank for result in results], most, target if has_targets else None)
        for kind in dict.fromkeys(result.trial.kind for result in results):
            yield within(f"  {kind}", [result.rank for result in results if result.trial.kind == kind], most)
        yield within("  from recordings", [result.recorded_rank for result in results], most)
        yield within("  from recordings with no order", [result.orderless_rank for result in results], most)

    lines = [result.lines_to_read for result in results]
    spread = f"{min(lines)} to {max(lines)}"
    yield Row(f"{half}: lines that only the bad run reached", statistics.median(lines), "median", spread)
    for result in results:
        if result.rank != 1:
            yield Row(f"  {result.trial.name}", result.rank or float("inf"), "rank", result.trial.kind)


def marked_line(source: Path, mark: str) -> range:
    line = next(number for number, text in enumerate(source.read_text().split("\n"), 1) if mark in text)
    return range(line, line + 1)


def flaky(bench: Bench) -> Iterator[Row]:
    source = WORKLOADS / "why/flaky.c"
    program = bench.compile(source)
    for cause in ("seed", "race"):
        lines = marked_line(source, f"// the {cause} decides")
        found = [suspects(bench, "--runs=50", "--", program, cause) for _ in range(FLAKY_TRIES)]
        yield within(
            f"--runs 50, failing by a {cause}", [rank_of(one, source, lines) for one in found], 1, 100
        )


def long_runs(bench: Bench) -> Iterator[Row]:
    """Each pair of commands differs at its very end."""
    source = ROOT / "testdata/programs/why/orders.c"
    orders = bench.compile(source)

    def pair(rounds: int) -> list[Command]:
        return [[orders, f"-w{rounds}", "1", "2"], [orders, f"-w{rounds}", "1x3", "5000"]]

    def why(good: Command, bad: Command) -> Command:
        return [bench.lbr, "why", "-o", "why.json", "--", *good, ":::", *bad]

    script, query = lua(bench, 15).command, sqlite(bench, 2).command
    pairs = {
        "a tight loop": pair(BILLION),
        "lua": [script, [script[0], "-W", *script[1:]]],
        "sqlite": [query, [*query, "select 1"]],
    }
    for name, (good, bad) in pairs.items():
        # `record` takes on its command's status, and a bench's commands must succeed.
        both = ["sh", "-c", '"$@"; true', "sh", *modes.record(bench)]
        ours, first, second = bench.compare(why(good, bad), [*both, *good], [*both, *bad])
        branches = json.loads(bench.output([bench.lbr, "report", "--format=json", "--top=1", "x.lbr"]))[
            "entries"
        ]
        recorded = first.cpu + second.cpu
        detail = f"{ours.cpu:.3g} s / {recorded:.3g} s; {branches / BILLION:.2g} billion branches"
        detail += f", {ours.peak_mib:.0f} MiB"
        yield Row(f"why / record of both runs, {name}", ours.cpu / recorded, "times", detail, at_most=1.5)

    short, long = (bench.once(why(*pair(rounds))) for rounds in (1000, BILLION))
    found = json.loads((bench.scratch / "why.json").read_text())["suspects"]
    rank = rank_of(found, source, marked_line(source, "// the cause"))
    yield Row("the cause after a billion branches", rank or float("inf"), "rank", at_most=1)
    yield Row("its peak memory", long.peak_mib, "MiB", f"{short.peak_mib:.0f} MiB after a thousand")


def rows(bench: Bench) -> Iterator[Row]:
    # These come first, since a child's peak memory starts at ours.
    yield from long_runs(bench)
    results = [result_of(bench, trial) for trial in trials(bench.scratch)]
    yield from accuracy("tuned on", [result for result in results if not result.trial.held_out], False)
    yield from accuracy("held out", [result for result in results if result.trial.held_out], True)
    yield from flaky(bench)
