"""Lines and inlined frames in a debug vmlinux, against llvm-symbolizer. $VMLINUX names the file."""

import json
import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .measure import ROOT, Bench, Job, Missing, Row, ratio

ADDRESSES = 10_000

Frames = tuple[list[tuple[str, int]], list[str]]
"""The file and line of each frame, and the names of the inlined ones; innermost first."""


def vmlinux() -> Path:
    installed = Path("/usr/lib/debug/boot").glob("vmlinux-*")
    found = os.environ.get("VMLINUX") or max(installed, default=None)
    if found is None:
        raise Missing("a linux-image-*-dbg package, or $VMLINUX")
    return Path(found).resolve()


def addresses(bench: Bench, kernel: Path) -> Path:
    """Spread evenly over the bytes of all functions."""
    listing, chosen = bench.scratch / "nm.txt", bench.scratch / "addresses.txt"
    bench.once([bench.tool("nm"), "--print-size", "--defined-only", kernel], stdout=listing)
    symbols = (line.split() for line in listing.read_text().splitlines())
    functions = [(int(s[0], 16), int(s[1], 16)) for s in symbols if len(s) == 4 and s[2] in "tT"]
    dice = random.Random(1)
    picked = dice.choices(functions, [size for _, size in functions], k=ADDRESSES)
    chosen.write_text("".join(f"{start + dice.randrange(size):#x}\n" for start, size in picked))
    return chosen


def source(file: str | None, line: int | None) -> tuple[str, int]:
    return os.path.normpath(file or ""), line or 0


def our_frames(line: str) -> Frames:
    location = json.loads(line)
    calls = location["inlined"]
    sources = [source(call["call_file"], call["call_line"]) for call in calls]
    return [source(location["file"], location["line"]), *sources], [call["function"] for call in calls]


def their_frames(line: str) -> Frames:
    frames = json.loads(line)["Symbol"]
    names = [frame["FunctionName"] for frame in frames[:-1]]
    return [source(frame["FileName"], frame["Line"]) for frame in frames], names


def rows(bench: Bench) -> Iterator[Row]:
    kernel, peer = vmlinux(), bench.tool("llvm-symbolizer-19")
    example = bench.lbr.parent / "examples/symbolize"
    subprocess.run(["cargo", "build", "--release", "--quiet", "--example", "symbolize"], cwd=ROOT, check=True)
    asked, our_answers, their_answers = addresses(bench, kernel), bench.scratch / "a", bench.scratch / "b"

    rounds = [
        (bench.once(Job([example, kernel], asked), our_answers), bench.once(Job([peer, "-e", kernel], asked)))
        for _ in range(bench.runs)
    ]
    ours, theirs = (min(usages, key=lambda usage: usage.cpu) for usages in zip(*rounds, strict=True))
    yield ratio("10,000 kernel addresses / llvm-symbolizer", ours, theirs, at_most=1)
    detail = f"{ours.peak_mib:.0f} MiB / {theirs.peak_mib:.0f} MiB"
    yield Row("their memory / llvm-symbolizer", ours.peak_mib / theirs.peak_mib, "times", detail, at_most=0.5)

    bench.once(Job([peer, "--output-style=JSON", "-e", kernel], asked), their_answers)
    answers = zip(our_answers.read_text().splitlines(), their_answers.read_text().splitlines(), strict=True)
    differing = sum(our_frames(a) != their_frames(b) for a, b in answers)
    yield Row("answers that differ", differing, "", at_most=0)
