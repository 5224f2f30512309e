"""Exact tracing against callgrind and qemu, on the corpus, which takes about half an hour."""

from collections.abc import Iterator

from . import corpus
from .corpus import check_outputs, under
from .measure import Bench, Row, ratio
from .modes import callgrind, qemu, snap_at_crash

# qemu runs a child natively, and these do their work in children.
NOT_FOR_QEMU = ["g++ -O2", "shell loop", "make"]


def rows(bench: Bench) -> Iterator[Row]:
    for program in corpus.chosen(bench):
        job = program.sized(bench)
        ours = bench.once(under(snap_at_crash(bench), job))
        theirs = bench.once(under(callgrind(bench), job))
        check_outputs(program, ours, theirs)
        yield ratio(f"callgrind, {program.name} / snap", theirs, ours, at_least=8)
        if program.name not in NOT_FOR_QEMU:
            theirs = bench.once(under(qemu(bench), job))
            check_outputs(program, ours, theirs)
            yield ratio(f"qemu, {program.name} / snap", theirs, ours)
