"""Analysing the exact recording of a large program."""

from collections.abc import Iterator

from . import corpus
from .corpus import under
from .measure import Bench, Row
from .modes import record


def rows(bench: Bench) -> Iterator[Row]:
    bench.once(under(record(bench), corpus.named("clang -O2").sized(bench)))
    for words in [["loops", "x.lbr"], ["cfg", "x.lbr", "-o", "x.svg"], ["diff", "x.lbr", "x.lbr"]]:
        [usage] = bench.compare([bench.lbr, *words])
        name = f"{words[0]} of a recording of clang"
        yield Row(f"{name}, wall", usage.wall, "s", f"CPU time {usage.cpu:.3g} s", at_most=1.5)
        yield Row(f"{name}, memory", usage.peak_mib, "MiB", at_most=400)
