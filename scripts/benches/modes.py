"""The words that go before a command to run it under lbr or a peer."""

from .measure import Bench, Command


def snap(bench: Bench) -> Command:
    """With the ring on from the first instruction to the trigger at `exit`."""
    return [bench.lbr, "snap", "--engine", "software", "--on", "exit", "-o", "x.lbr", "--"]


def snap_at_crash(bench: Bench) -> Command:
    """With the ring on in every process, until the last has ended."""
    return [bench.lbr, "snap", "--engine", "software", "--on-crash", "-o", "x.lbr", "--"]


def record(bench: Bench, *options: str, output: str = "x.lbr") -> Command:
    return [bench.lbr, "record", "--engine", "software", *options, "-o", output, "--"]


def callgrind(bench: Bench) -> Command:
    options = ["--tool=callgrind", "--collect-jumps=yes", "--callgrind-out-file=callgrind.out"]
    return [bench.tool("valgrind"), *options, "--trace-children=yes"]


def qemu(bench: Bench) -> Command:
    return [bench.tool("qemu-x86_64")]
