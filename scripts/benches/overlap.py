"""How close sampled profiles of the corpus come to exact ones, which takes about a quarter of an hour."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator

from . import corpus
from .corpus import under
from .measure import Bench, Row
from .modes import record

SECONDS = 10

Edge = tuple[str, str, str, str]


def edges(bench: Bench, file: str) -> Counter[Edge]:
    report = json.loads(bench.output([bench.lbr, "report", "--format=json", "--top=100000000", file]))
    counts: Counter[Edge] = Counter()
    for edge in report["edges"]:
        source, target = edge["from"], edge["to"]
        key = (source["module"], source["file_offset"], target["module"], target["file_offset"])
        counts[key] += edge["count"]
    return counts


def rows(bench: Bench) -> Iterator[Row]:
    overlaps = []
    for program in corpus.chosen(bench):
        # Generated code has other addresses in each run, and a process loop would take minutes.
        if program.generates_code or program.is_process_loop:
            continue
        job = program.sized(bench, SECONDS)
        bench.once(under(record(bench, output="exact.lbr"), job))
        bench.once(under(record(bench, "-F", "100", output="sampled.lbr"), job))
        exact, sampled = edges(bench, "exact.lbr"), edges(bench, "sampled.lbr")

        all_exact, all_sampled = exact.total(), sampled.total()
        overlaps.append(sum(min(exact[edge] / all_exact, n / all_sampled) for edge, n in sampled.items()))
        # These are two runs, and addresses, timing and hash seeds take them different ways.
        absent = len(sampled.keys() - exact.keys())
        detail = f"{absent} of its {len(sampled):,} edges are not in the exact run"
        yield Row(f"overlap, {program.name}", overlaps[-1], "", detail)
    if overlaps:
        yield Row("overlap, median", statistics.median(overlaps), "", at_least=0.9)
