"""The software engine against callgrind, which takes about ten minutes."""

from collections.abc import Iterator

from .measure import Bench, Command, Row, ratio
from .programs import compressor, python, snap, sqlite


def callgrind(bench: Bench, command: Command) -> Command:
    options = ["--tool=callgrind", "--collect-jumps=yes", "--callgrind-out-file=callgrind.out"]
    return [bench.tool("valgrind"), *options, *command]


def rows(bench: Bench) -> Iterator[Row]:
    programs = [
        ("gzip", compressor(bench, "gzip")),
        ("sqlite query", sqlite(bench)),
        ("Python loop", python(bench)),
    ]
    for name, command in programs:
        ours, theirs = bench.compare(snap(bench, command), callgrind(bench, command), runs=1)
        yield ratio(f"callgrind, {name} / snap", theirs, ours, at_least=8)
