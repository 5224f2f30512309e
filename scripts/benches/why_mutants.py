"""One-line bugs for the `why` corpus, put in at random. lbr has no part in choosing them."""

import json
import random
import re
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from .why_inputs import arguments
from .why_programs import HOME, recipe

FILES = {
    "cjson": ["cJSON.c"],
    "jq": ["jv_parse.c"],
    "lua": ["llex.c", "lparser.c", "lstrlib.c", "ltablib.c"],
    "tinyxml2": ["tinyxml2.cpp"],
}
# The later half of each program's are held out of tuning.
MUTANTS_OF_EACH = 6
INPUTS = 8
SWAPS = {"==": "!=", "!=": "==", "<": ">=", ">": "<=", "<=": "<", ">=": ">", "&&": "||", "||": "&&"}
OPERATOR = re.compile("(?<= )(" + "|".join(map(re.escape, SWAPS)) + ")(?= )")
# A condition that starts and ends on its line.
CONDITION = re.compile(r"\s*(} )?(else )?if \(.*[^&|\s]\s*$")
REACHED = "<reached>"


@dataclass(frozen=True)
class Mutant:
    program: str
    file: str
    line: int
    column: int
    """Where the operator that is swapped starts."""
    good_seed: str = ""
    bad_seed: str = ""

    def folder(self) -> Path:
        return HOME / "mutants" / f"{self.program}-{self.file}-{self.line}"

    def write(self, folder: Path, says_when_reached: bool = False) -> Path:
        lines = (recipe(self.program).sources / self.file).read_text().split("\n")
        start, rest = lines[self.line - 1][: self.column], lines[self.line - 1][self.column :]
        line = start + OPERATOR.sub(lambda found: SWAPS[found[0]], " " + rest, count=1)[1:]
        if says_when_reached:
            line = line.replace("if (", f'if (__builtin_printf("{REACHED}"), ', 1)
        lines[self.line - 1] = line
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.file).write_text("\n".join(lines))
        return folder / self.file

    def build(self) -> Path:
        program = self.folder() / self.program
        if not program.exists():
            recipe(self.program).build(program, replacement=self.write(self.folder()))
        return program


def candidates(program: str) -> list[Mutant]:
    found = []
    for file in FILES[program]:
        for number, line in enumerate((recipe(program).sources / file).read_text().split("\n"), 1):
            code = line.split("/*")[0].split("//")[0]
            if CONDITION.match(code) and code.count("(") == code.count(")"):
                found += [Mutant(program, file, number, match.start()) for match in OPERATOR.finditer(code)]
    random.Random(program).shuffle(found)
    return found


def with_inputs(mutant: Mutant) -> Mutant | None:
    """The mutant with an input that runs its line and passes, and one that fails, if there are both."""
    trial = HOME / "trial"
    source = mutant.write(trial, says_when_reached=True)
    program = recipe(mutant.program).build(trial / "program", "-O0", source)
    good = bad = ""
    for seed in map(str, range(INPUTS)):
        words = arguments(mutant.program, "", "", seed, trial / "input")
        try:
            done = subprocess.run([program, *words], capture_output=True, timeout=2)
        except subprocess.TimeoutExpired:
            return None
        if done.returncode:
            bad = bad or seed
        elif REACHED.encode() in done.stdout:
            good = good or seed
    return (
        Mutant(mutant.program, mutant.file, mutant.line, mutant.column, good, bad) if good and bad else None
    )


def mutants(program: str) -> list[Mutant]:
    """The first few, in a random order, that only some inputs show."""
    saved = HOME / f"mutants-{program}.json"
    if not saved.exists():
        found: dict[Path, Mutant] = {}
        for candidate in candidates(program):
            if len(found) < MUTANTS_OF_EACH and (mutant := with_inputs(candidate)):
                found[mutant.folder()] = mutant
        saved.write_text(json.dumps([asdict(mutant) for mutant in found.values()]))
    return [Mutant(**fields) for fields in json.loads(saved.read_text())]
