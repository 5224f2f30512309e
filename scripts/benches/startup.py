"""How soon the software engine is done with a short program."""

from collections.abc import Iterator

from .measure import Bench, Command, Row, ratio
from .modes import callgrind, qemu, snap


def rows(bench: Bench) -> Iterator[Row]:
    true, runs = [bench.tool("true")], 5 * bench.runs
    listing: Command = [bench.lbr, "snap", "--engine", "software", "--on", "exit", "--", *true]
    ours, theirs = bench.compare(listing, [*callgrind(bench), *true], runs=runs)
    yield ratio("snap of /bin/true, with symbols / callgrind", ours, theirs, at_most=1)

    python = [bench.tool("python3"), "-c", "pass"]
    ours, theirs = bench.compare([*snap(bench), *python], [*qemu(bench), *python], runs=runs)
    yield ratio("snap of python3 -c pass / qemu-x86_64", ours, theirs, at_most=0.5)
