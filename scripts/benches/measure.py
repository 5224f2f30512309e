"""Running commands side by side, and the rows that report on them."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = Path(__file__).resolve().parent / "workloads"

Command = Sequence[str | Path]


class Missing(Exception):
    """A tool or file that a group needs is not here."""


@dataclass(frozen=True)
class Job:
    command: Command
    stdin: Path | None = None
    client: Command | None = None
    """Runs beside the command, and makes it end. Its output and its wall time stand for the command's."""


@dataclass(frozen=True)
class Usage:
    cpu: float
    """User and system seconds, of the command and all that it waited for."""
    wall: float
    peak_mib: float
    """The largest resident set among those processes."""
    output: str
    """A hash of what it printed."""


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def is_met(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return not too_high and not (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        bounds = [("<=", self.at_most), (">=", self.at_least)]
        target = " ".join(f"{sign} {bound:.3g}" for sign, bound in bounds if bound is not None)
        verdict = "" if not target else "ok" if self.is_met() else "MISSED"
        return f"{self.name:52}{self.value:9.3g} {self.unit:8}{target:10}{verdict:8}{self.detail}"


@dataclass(frozen=True)
class Bench:
    lbr: Path
    scratch: Path
    """An empty folder, in which commands run."""
    runs: int
    programs: Sequence[str] = ()
    """The part of the corpus to run, or all of it."""

    @staticmethod
    def tool(name: str) -> str:
        """The system's build of a tool, ahead of any version manager's shim."""
        found = shutil.which(name, path=f"/usr/bin:{os.environ['PATH']}")
        if found is None:
            raise Missing(name)
        return found

    @staticmethod
    def shared(name: str) -> Path:
        path = ROOT.parent / "shared" / name
        if not path.exists():
            raise Missing(f"../shared/{name}")
        return path

    def once(self, what: Command | Job, stdout: Path | None = None) -> Usage:
        """Runs a command, which must succeed."""
        job = what if isinstance(what, Job) else Job(what)
        with (
            open(job.stdin or os.devnull, "rb") as source,
            open(stdout or self.scratch / "stdout", "w+b") as output,
            tempfile.TemporaryFile() as errors,
        ):
            start = time.monotonic()
            child = subprocess.Popen(
                job.command, cwd=self.scratch, stdin=source, stdout=output, stderr=errors
            )
            if job.client and subprocess.run(job.client, stdout=output).returncode:
                child.terminate()
                raise SystemExit(f"the client of {' '.join(map(str, job.command))} failed")
            client_end = time.monotonic()
            _, status, usage = os.wait4(child.pid, 0)
            wall = (client_end if job.client else time.monotonic()) - start

            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                errors.seek(0)
                text = errors.read().decode(errors="replace")[-2000:]
                raise SystemExit(f"{' '.join(map(str, job.command))} ended with {child.returncode}:\n{text}")
            output.seek(0)
            digest = hashlib.file_digest(output, "sha256").hexdigest()
        return Usage(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, digest)

    def output(self, what: Command | Job) -> str:
        self.once(what)
        return (self.scratch / "stdout").read_text()

    def compare(self, *commands: Command | Job, runs: int | None = None) -> list[Usage]:
        """The run of each with the least CPU time. They take turns, so that all meet the same noise."""
        rounds = [[self.once(command) for command in commands] for _ in range(runs or self.runs)]
        return [min(usages, key=lambda usage: usage.cpu) for usages in zip(*rounds, strict=True)]

    def compile(self, source: Path, *flags: str) -> Path:
        program = self.scratch / source.stem
        self.once([self.tool("cc"), "-g", "-O2", "-pthread", source, "-o", program, *flags])
        return program


def ratio(
    name: str, ours: Usage, theirs: Usage, at_most: float | None = None, at_least: float | None = None
) -> Row:
    """One CPU time over another."""
    return Row(
        name, ours.cpu / theirs.cpu, "times", f"{ours.cpu:.3g} s / {theirs.cpu:.3g} s", at_most, at_least
    )
