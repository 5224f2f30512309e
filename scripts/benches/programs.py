"""The real programs that the software engine is measured on."""

import math
from collections.abc import Callable
from pathlib import Path

from .measure import WORKLOADS, Bench, Command

SECONDS = 3.0


def lengthened(bench: Bench, repeated: Callable[[int], Command]) -> Command:
    """The command with its work repeated often enough to take SECONDS natively."""
    return repeated(math.ceil(1.3 * SECONDS / bench.compare(repeated(1), runs=2)[0].cpu))


def compressor(bench: Bench, name: str) -> Command:
    """Compresses the Python interpreter, a mix of code, tables and text."""
    data = Path(bench.tool("python3")).resolve()
    return lengthened(bench, lambda times: [bench.tool(name), "-6", "-c", *[data] * times])


def sqlite(bench: Bench) -> Command:
    query = (WORKLOADS / "query.sql").read_text() + " drop table t;"
    return lengthened(bench, lambda times: [bench.tool("sqlite3"), ":memory:", query * times])


def python(bench: Bench) -> Command:
    loop = (WORKLOADS / "loop.py").read_text()
    return lengthened(bench, lambda times: [bench.tool("python3"), "-c", (loop + "\n") * times])


def snap(bench: Bench, command: Command) -> Command:
    """With the ring on from the first instruction to the trigger at `exit`."""
    return [bench.lbr, "snap", "--engine", "software", "--on", "exit", "-o", "x.lbr", "--", *command]


def record(bench: Bench, command: Command, *options: str) -> Command:
    return [bench.lbr, "record", "--engine", "software", *options, "-o", "x.lbr", "--", *command]
