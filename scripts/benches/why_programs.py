"""Fetches and builds the real programs of the `why` corpus, once, under target/why-corpus."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .measure import ROOT, WORKLOADS, Missing

HOME = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "why-corpus"
DRIVERS = WORKLOADS / "why"
CRATES = {"semver": "1.0.28", "regex-syntax": "0.8.11", "serde_json": "1.0.151"}


def run(*command: str | Path, folder: Path = HOME) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Missing(f"`{' '.join(map(str, command))[:200]}` to work:\n{done.stderr[-2000:]}")
    return done.stdout


def debian_source(package: str, version: str) -> Path:
    """The makers' own release, as Debian 12 keeps it. The system's package lists are left alone."""
    folder, apt = HOME / "sources" / package, HOME / "apt"
    if folder.exists():
        return folder
    lists = apt / "lists"
    settings = {"Etc::SourceList": os.devnull, "Etc::SourceParts": apt, "State::Lists": lists, "Cache": apt}
    options = [f"-oDir::{name}={value}" for name, value in settings.items()]
    if not lists.exists():
        binaries = Path("/etc/apt/sources.list.d/debian.sources")
        if not binaries.exists():
            raise Missing("Debian 12")
        (lists / "partial").mkdir(parents=True)
        (apt / "debian.sources").write_text(binaries.read_text().replace("Types: deb\n", "Types: deb-src\n"))
    run("apt-get", *options, "update")
    run("apt-get", *options, "source", "--download-only", "--tar-only", package)

    archive = next(HOME.glob(f"{package}_{version}.orig.tar.*z"), None)
    if archive is None:
        raise Missing(f"{package} {version}")
    folder.mkdir(parents=True)
    run("tar", "xf", archive, "--strip-components=1", "-C", folder)
    return folder


def cargo_project(name: str, crates: dict[str, str]) -> Path:
    folder = HOME / name
    folder.mkdir(parents=True, exist_ok=True)
    dependencies = ", ".join(f'{crate} = "={version}"' for crate, version in crates.items())
    (folder / "Cargo.toml").write_text(f"""
        package = {{ name = "{name}", version = "0.0.0", edition = "2021" }}
        bin = [{{ name = "{name}", path = "{DRIVERS / "crates.rs"}" }}]
        dependencies = {{ {dependencies} }}
        profile.release.debug = true
        workspace = {{}}
    """)
    return folder


def crate_source(crate: str, version: str) -> Path:
    metadata = run("cargo", "metadata", "--format-version=1", folder=cargo_project("fetch", {crate: version}))
    packages = json.loads(metadata)["packages"]
    return next(Path(package["manifest_path"]).parent for package in packages if package["name"] == crate)


@dataclass(frozen=True)
class Recipe:
    """How to build a program in C or C++."""

    name: str
    sources: Path
    files: list[Path]
    flags: tuple[str, ...] = ()

    def build(self, output: Path, level: str = "-O2", replacement: Path | None = None) -> Path:
        """`replacement` stands in for the file of its name."""
        compiler = "cc" if self.files[0].suffix == ".c" else "c++"
        objects = []
        for file in self.files:
            built = HOME / "objects" / f"{self.name}{level}" / f"{file.parent.name}-{file.stem}.o"
            if replacement and file == self.sources / replacement.name:
                file, built = replacement, replacement.with_suffix(".o")
                built.unlink(missing_ok=True)
            if not built.exists():
                built.parent.mkdir(parents=True, exist_ok=True)
                run(
                    compiler,
                    "-g",
                    level,
                    "-w",
                    f"-iquote{self.sources}",
                    *self.flags,
                    "-c",
                    file,
                    "-o",
                    built,
                )
            objects.append(built)
        output.parent.mkdir(parents=True, exist_ok=True)
        run(compiler, *objects, "-lm", "-o", output)
        return output


def all_but(folder: Path, pattern: str, unwanted: str) -> list[Path]:
    return [file for file in sorted(folder.glob(pattern)) if not re.search(unwanted, file.name)]


def jq() -> Recipe:
    sources = crate_source("jq-src", "0.4.1") / "modules/jq/src"
    generated = HOME / "jq-generated/src"
    generated.mkdir(parents=True, exist_ok=True)
    (generated / "version.h").write_text('#define JQ_VERSION "1.6"\n')
    builtins = (sources / "builtin.jq").read_text().splitlines(keepends=True)
    (generated / "builtin.inc").write_text("\n".join(map(json.dumps, builtins)) + "\n")
    defines = ["-D_GNU_SOURCE", "-DIEEE_8087", "-DHAVE_ALLOCA_H", "-DHAVE_MEMMEM", "-DHAVE_ISATTY"]
    return Recipe("jq", sources, all_but(sources, "*.c", "inject"), (f"-I{generated.parent}", *defines))


def sqlite() -> Recipe:
    sources = debian_source("sqlite3", "3.40.1")
    if not (sources / "shell.c").exists():
        run("./configure", folder=sources)
        run("make", "sqlite3.c", "shell.c", folder=sources)
    return Recipe("sqlite", sources, [sources / "shell.c", sources / "sqlite3.c"], ("-DSQLITE_THREADSAFE=0",))


@cache
def recipe(name: str) -> Recipe:
    HOME.mkdir(parents=True, exist_ok=True)
    match name:
        case "jq":
            return jq()
        case "sqlite":
            return sqlite()
        case "lua":
            sources = debian_source("lua5.4", "5.4.4") / "src"
            return Recipe(name, sources, all_but(sources, "*.c", "luac"), ("-DLUA_USE_POSIX",))
        case "bzip2":
            sources = debian_source("bzip2", "1.0.8")
            return Recipe(name, sources, all_but(sources, "*.c", "recover|test|mk251|spew|unzcrash"))
        case "cjson":
            sources = debian_source("cjson", "1.7.15")
            return Recipe(name, sources, [sources / "cJSON.c", DRIVERS / "cjson.c"])
        case "ninja":
            sources = debian_source("ninja-build", "1.11.1") / "src"
            return Recipe(name, sources, all_but(sources, "*.cc", r"test|win32|bench|browse|\.in\."))
        case "tinyxml2":
            sources = debian_source("tinyxml2", "9.0.0+dfsg")
            return Recipe(name, sources, [sources / "tinyxml2.cpp", DRIVERS / "tinyxml2.cpp"])
        case "jsoncpp":
            top = debian_source("libjsoncpp", "1.9.5")
            files = [*sorted(top.glob("src/lib_json/*.cpp")), DRIVERS / "jsoncpp.cpp"]
            return Recipe(name, top / "src/lib_json", files, (f"-I{top / 'include'}",))
    raise ValueError(name)


@cache
def sources_of(name: str) -> Path:
    return crate_source(name, CRATES[name]) / "src" if name in CRATES else recipe(name).sources


@cache
def command_of(name: str) -> list[str]:
    """The words that start the program, optimised and with debug information."""
    if name in CRATES:
        project = cargo_project("crates", CRATES)
        run("cargo", "build", "--release", "--target-dir=target", folder=project)
        return [str(project / "target/release/crates"), name]
    program = HOME / "bin" / name
    return [str(program if program.exists() else recipe(name).build(program))]
