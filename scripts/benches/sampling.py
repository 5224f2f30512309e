"""What sampling in bursts costs, on the corpus and on a server under load."""

import json
from collections.abc import Iterator
from statistics import geometric_mean, median

from . import corpus
from .corpus import check_outputs, under
from .measure import Bench, Row
from .modes import record

SERVER_SECONDS = 30


def slowdown(bench: Bench) -> Iterator[Row]:
    ratios = {}
    for program in corpus.chosen(bench):
        job = program.sized(bench)
        sampled_job = under(record(bench, "-F", "100"), job)
        # The difference is smaller than the noise, which neighbouring runs mostly share.
        pairs = [(bench.once(job), bench.once(sampled_job)) for _ in range(bench.runs)]
        check_outputs(program, *pairs[0])
        ratios[program] = median(sampled.wall / native.wall for native, sampled in pairs)

        report = json.loads(bench.output([bench.lbr, "report", "--format=json", "--top=1", "x.lbr"]))
        cpu = median(sampled.cpu / native.cpu for native, sampled in pairs)
        detail = f"CPU time {cpu:.2f}; {report['samples']} samples, {report['lost']} left out"
        yield Row(f"record -F 100, {program.name} / native, wall", ratios[program], "times", detail)

    yield Row("geometric mean", geometric_mean(ratios.values()), "times", at_most=1.03)
    if held_out := [value for program, value in ratios.items() if program.held_out]:
        yield Row("geometric mean, held out", geometric_mean(held_out), "times", at_most=1.03)
    worst = max(ratios, key=lambda program: ratios[program])
    yield Row("the worst", ratios[worst], "times", worst.name, at_most=1.08)


def server(bench: Bench) -> Row:
    """The client fails at the first answer that is wrong or missing, and prints how many it got."""
    job = corpus.memcached(bench, 0, [str(SERVER_SECONDS)])
    native = int(bench.output(job))
    sampled = int(bench.output(under(record(bench, "-F", "100"), job)))
    detail = f"{sampled:,} / {native:,} answers in {SERVER_SECONDS} s"
    return Row("memcached's throughput, sampled / native", sampled / native, "times", detail, at_least=0.95)


def rows(bench: Bench) -> Iterator[Row]:
    yield from slowdown(bench)
    if not bench.programs or "memcached" in bench.programs:
        yield server(bench)
