"""The real programs, all from Debian, on which the software engine is measured.

Each function makes a program's input, and returns its command for `times` units of work.
"""

import itertools
import socket
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .measure import ROOT, WORKLOADS, Bench, Command, Job, Missing, Usage

SECONDS = 1.5
RELEASE = "d954259"


@dataclass(frozen=True)
class Program:
    name: str
    job: Callable[[Bench, int], Job]
    held_out: bool = False
    """It is to be kept out of tuning, and is also reported apart."""
    is_process_loop: bool = False
    generates_code: bool = False

    def sized(self, bench: Bench, seconds: float = SECONDS) -> Job:
        """The job with enough work to take about this long natively."""
        times = 1
        while (wall := bench.once(self.job(bench, times)).wall) < seconds / 3:
            times *= 3
        return self.job(bench, max(1, round(times * seconds / wall)))


def text(bench: Bench, times: int) -> Path:
    """This many times 256 KiB of Python's library, which repeats after about 30 MiB."""
    file = bench.scratch / f"text-{times}"
    if not file.exists():
        library = Path(bench.tool("python3")).resolve().name
        sources = itertools.cycle(sorted(Path("/usr/lib", library).rglob("*.py")))
        # Piece by piece, since a child's peak memory starts at ours.
        with file.open("wb") as out:
            while out.tell() < times << 18:
                out.write(next(sources).read_bytes().decode("ascii", "ignore").replace("\0", "").encode())
    return file


def on_text(*words: str) -> Callable[[Bench, int], Job]:
    return lambda bench, times: Job([bench.tool(words[0]), *words[1:], text(bench, times)])


def script(interpreter: str, name: str) -> Callable[[Bench, int], Job]:
    return lambda bench, times: Job([bench.tool(interpreter), WORKLOADS / name, str(times)])


def lua(bench: Bench, times: int) -> Job:
    return Job([bench.tool("lua5.4"), ROOT / "scripts/pgo/work.lua", str(10 * times)])


def sqlite(bench: Bench, times: int) -> Job:
    query = (WORKLOADS / "query.sql").read_text() + " drop table t;"
    return Job([bench.tool("sqlite3"), ":memory:", query * times])


def python(bench: Bench, times: int) -> Job:
    return Job([bench.tool("python3"), "-c", ((WORKLOADS / "loop.py").read_text() + "\n") * times])


def jq(bench: Bench, times: int) -> Job:
    groups = "[range(10000) | {k: (. * 7919 % 1009 | tostring), v: .}] | group_by(.k)"
    return Job([bench.tool("jq"), "-n", f"range({times}) | {groups} | map(map(.v) | add) | max"])


def openssl(bench: Bench, times: int) -> Job:
    options = ["digest:SHA256", "pass:a", "salt:b", f"iter:{200_000 * times}"]
    words = [word for option in options for word in ("-kdfopt", option)]
    return Job([bench.tool("openssl"), "kdf", "-keylen", "32", *words, "PBKDF2"])


def bash(bench: Bench, times: int) -> Job:
    loop = f"for ((i = 0; i < {20_000 * times}; i++)); do s=$(((s * 31 + i) % 9973)); w=${{s//1/x}}; done"
    return Job([bench.tool("bash"), "-c", f"{loop}; echo $w"])


def git(bench: Bench, times: int) -> Job:
    """The patches of this project's history up to its first release."""
    git = [bench.tool("git"), "-C", str(ROOT)]
    commits = subprocess.run([*git, "rev-list", RELEASE], capture_output=True, text=True).stdout
    if not commits:
        raise Missing("a clone with its history")
    file = bench.scratch / f"commits-{times}"
    file.write_text(commits * times)
    return Job([*git, "diff-tree", "--stdin", "-p", "-M"], stdin=file)


def gofmt(bench: Bench, times: int) -> Job:
    program = Path(bench.tool("gofmt")).resolve()
    return Job([program, *[program.parents[1] / "src/net/http"] * times])


def compiler(name: str) -> Callable[[Bench, int], Job]:
    options = ["-O2", "-w", "-std=c++17", "-S", "-o-"]
    return lambda bench, times: Job([bench.tool(name), *options, f"-DTYPES={times}", WORKLOADS / "work.cpp"])


def memcached(bench: Bench, times: int, client_options: Command = ()) -> Job:
    """With four threads, on loopback. The client is not traced, and its time is not counted."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    server = [bench.tool("memcached"), "-u", "root", "-l", "127.0.0.1", "-p", port, "-t", "4", "-A"]
    client = bench.scratch / "load"
    if not client.exists():
        bench.compile(WORKLOADS / "load.c")
    return Job(server, client=[client, port, str(500 * times), *client_options])


def shell_loop(bench: Bench, times: int) -> Job:
    loop = f"i=0; while [ $i -lt {200 * times} ]; do /bin/echo $i; i=$((i + 1)); done"
    return Job([bench.tool("sh"), "-c", loop])


def make(bench: Bench, times: int) -> Job:
    """Compiles tiny files, so that most of the time goes into starting programs."""
    makefile = bench.scratch / f"Makefile-{times}"
    objects = " ".join(f"part{number}.o" for number in range(7 * times))
    compile_one = "echo 'int $*(int n) { return n * 3; }' | cc -O2 -xc -c - -o $@"
    makefile.write_text(f"all: {objects}\n\tcat $^ | cksum\n%.o:\n\t{compile_one}\n")
    return Job([bench.tool("make"), "-srB", "-f", makefile])


COUNT_WORDS = "{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (w in n) s += n[w] * length(w); print s }"
PROGRAMS = [
    Program("gzip", on_text("gzip", "-6", "-c")),
    Program("bzip2", on_text("bzip2", "-c")),
    Program("xz -T2", on_text("xz", "-T2", "--block-size=1MiB", "-c")),
    Program("zstd -12", on_text("zstd", "-12", "-c"), held_out=True),
    Program("Python", python),
    Program("lua", lua),
    Program("perl", script("perl", "work.pl"), held_out=True),
    Program("php", script("php", "work.php")),
    Program("ruby", script("ruby", "work.rb"), held_out=True),
    Program("bash", bash),
    Program("sqlite", sqlite),
    Program("gawk", on_text("gawk", COUNT_WORDS), held_out=True),
    Program("jq", jq),
    Program("grep -E", on_text("grep", "-Ec", r"(\w+)\.[a-z_]+\(.*[0-9]{2}.*\)$")),
    Program("sort -f", on_text("sort", "-f"), held_out=True),
    Program("git", git, held_out=True),
    Program("openssl", openssl),
    Program("gofmt", gofmt),
    Program("g++ -O2", compiler("g++"), held_out=True),
    Program("clang -O2", compiler("clang++-19")),
    Program("node", script("node", "work.cjs"), generates_code=True),
    Program("java", script("java", "Work.java"), held_out=True, generates_code=True),
    Program("memcached", memcached),
    Program("shell loop", shell_loop, is_process_loop=True),
    Program("make", make, is_process_loop=True),
]


def chosen(bench: Bench) -> Iterator[Program]:
    return (each for each in PROGRAMS if not bench.programs or each.name.split()[0] in bench.programs)


def named(name: str) -> Program:
    return next(program for program in PROGRAMS if program.name == name)


def under(tool: Command, job: Job) -> Job:
    return replace(job, command=[*tool, *job.command])


def check_outputs(program: Program, native: Usage, *others: Usage) -> None:
    if any(other.output != native.output for other in others):
        raise SystemExit(f"{program.name} does not give its native output")
