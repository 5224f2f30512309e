"""The `why` corpus, ready to run: pairs of commands, each with the lines that decide between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .why_cases import CASES, Case
from .why_cases_held_out import HELD_OUT
from .why_inputs import arguments
from .why_mutants import FILES, MUTANTS_OF_EACH, mutants
from .why_programs import command_of, sources_of


@dataclass(frozen=True)
class Trial:
    name: str
    kind: str
    good: list[str]
    bad: list[str]
    file: Path
    lines: range
    held_out: bool


def labelled(case: Case, folder: Path, held_out: bool) -> Trial:
    name = f"{case.program} {case.name}"

    def command(side: str, text: str) -> list[str]:
        piece, options = ("", text) if case.is_option else (text, "")
        file = folder / f"{name} {side}".replace(" ", "-")
        return command_of(case.program) + arguments(case.program, piece, options, f"{name} {side}", file)

    file = sources_of(case.program) / case.file
    lines = file.read_text(errors="replace").split("\n")
    line = [number for number, text in enumerate(lines, 1) if case.text in text][case.nth]
    kind = "wrong options" if case.is_option else "rejected inputs"
    deciding = range(line - case.above, line + case.below + 1)
    return Trial(name, kind, command("good", case.good), command("bad", case.bad), file, deciding, held_out)


def trials(folder: Path) -> Iterator[Trial]:
    """Their inputs are written to `folder`."""
    for case in CASES:
        yield labelled(case, folder, held_out=False)
    yield from bugs(folder, held_out=False)
    for case in HELD_OUT:
        yield labelled(case, folder, held_out=True)
    yield from bugs(folder, held_out=True)


def bugs(folder: Path, held_out: bool) -> Iterator[Trial]:
    half = MUTANTS_OF_EACH // 2
    chosen = slice(half, None) if held_out else slice(half)
    for index, mutant in enumerate(mutant for program in FILES for mutant in mutants(program)[chosen]):
        good, bad = (
            arguments(mutant.program, "", "", seed, folder / f"{mutant.program}-{seed}")
            for seed in (mutant.good_seed, mutant.bad_seed)
        )
        # In half of each half, the good run is of the build without the bug.
        buggy = [str(mutant.build())]
        has_two_builds = index % 4 >= 2
        yield Trial(
            name=f"{mutant.program} {mutant.file}:{mutant.line}",
            kind="bugs, two builds" if has_two_builds else "bugs, one build",
            good=(command_of(mutant.program) if has_two_builds else buggy) + good,
            bad=buggy + bad,
            file=mutant.folder() / mutant.file,
            lines=range(mutant.line, mutant.line + 1),
            held_out=held_out,
        )
