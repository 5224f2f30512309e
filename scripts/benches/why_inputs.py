"""Inputs for the `why` corpus: one piece that matters, among harmless ones that are drawn at random."""

import bz2
import random
from pathlib import Path

HARMLESS_PIECES = 4

JSON = [
    "null",
    "[true, false]",
    "-12.5e3",
    "1234567",
    "0.25",
    '"plain"',
    r'"tab\there"',
    r'"caf\u00e9"',
    r'"\ud83d\ude00"',
    '"naïve"',
    "[]",
    "{}",
    '{"a": {"b": [1, 2, 3]}}',
    '{"name": "x", "size": 10, "tags": ["p", "q"]}',
    "\n\t[ [ [ 0 ] ] ]",
    '""',
]
LUA = [
    "local t = {3, 1, 2}; table.sort(t); assert(t[1] == 1)",
    "assert(('a,b'):gsub(',', ';') == 'a;b')",
    "assert(string.format('%5.2f|%s', 1.5, 'x') == ' 1.50|x')",
    "local n = 0; while n < 10 do n = n + 3 end; assert(n == 12)",
    "local function f(...) return select('#', ...) end; assert(f(1, 2) == 2)",
    "assert(0x10 + 1e2 == 116) -- a comment\n",
    "local s = [[long]] .. '\\n\\65'; assert(#s == 6)",
    "local o = setmetatable({}, {__index = function(_, k) return k end}); assert(o.x == 'x')",
    "assert(coroutine.wrap(function() coroutine.yield(7) end)() == 7)",
    "local n = 0; for k, v in pairs({a = 1, b = 2}) do n = n + v end; assert(n == 3)",
    "assert(table.concat({1, 2, 3}, '-') == '1-2-3')",
    "assert(('key=12'):match('^(%a+)=%d+$') == 'key')",
    "local i = 0; repeat i = i + 1 until i >= 3 or i < 0; assert(i << 1 == 6)",
    "assert(('abc'):sub(-2):upper():rep(2) == 'BCBC')",
]
SQL = [
    "select a, count(*) from t group by a",
    "select upper(b) || 'x' from t where a between 1 and 5",
    "update t set b = 'z' where a = 2",
    "create index i on t(b)",
    "select * from t x join t y on x.a = y.a",
    "select case when a > 1 then 1.5 else null end from t",
    "delete from t where a in (7, 8)",
    "with c(n) as (values (1)) select n from c",
    "select distinct b from t limit 1",
    "select abs(-3), length('abc') /* a comment */",
]
XML = [
    "<empty/>",
    "<!-- a comment -->",
    "<t>one &amp; two</t>",
    "<t>&#65;&#x42;</t>",
    "<![CDATA[ <raw> ]]>",
    "<p k='single'/>",
    '<p first="1" second="&lt;2"></p>',
    "\n  <n:s><deep><deeper>text</deeper></deep></n:s>\r\n",
    "loose text",
    "<é>ü</é>",
    '<a.b-c  d = "e" />',
    "<!UNKNOWN thing>",
]
NINJA = [
    "flags = -O2 $\n  -g",
    "# a comment",
    "build all: phony",
    "build a.o: cc a.c | a.h",
    "build b.o: cc b.c || gen\n  flags = -O0",
    "build c$ d.o | c.map: cc ./x/../c.c",
    "top = ${flags}/$$x",
    "rule link\n  command = ld $in\n  description = LINK $out",
    "ninja_required_version = 1.5",
]
VERSIONS = ["1.2.3", "0.0.0", "10.200.3000", "1.0.0-alpha", "2.1.0-rc.1", "3.0.0+build.5", "1.1.1-x-y+0A"]
PATTERNS = ["a|b", "x*?", r"\d+", "(?i)k", "^s$", r"\bw", "(?:p)", "(?P<n>q)", r"\x41", ".", "[[:alpha:]]"]
POOLS = {
    **dict.fromkeys(["jq", "cjson", "jsoncpp", "serde_json"], JSON),
    "lua": LUA,
    "sqlite": SQL,
    "tinyxml2": XML,
    "ninja": NINJA,
    "semver": VERSIONS,
    "regex-syntax": PATTERNS,
    "bzip2": [*JSON, "a" * 300, *LUA],
}


def arguments(program: str, piece: str, options: str, seed: str, file: Path) -> list[str]:
    """A command's arguments. An input that must be a file is written to `file`."""
    chance = random.Random(seed)
    pieces = chance.sample(POOLS[program], HARMLESS_PIECES)
    if piece:
        pieces.insert(chance.randint(1, len(pieces)), piece)
    words = options.split()

    match program:
        case "cjson" | "jsoncpp" | "serde_json":
            return [f"[{', '.join(pieces)}]"]
        case "jq":
            file.write_text(f"[{', '.join(pieces)}]")
            return [*(words or ["."]), str(file)]
        case "lua":
            file.write_text("".join(f"do {statement} end\n" for statement in pieces))
            return [*words, str(file)]
        case "sqlite":
            table = "create table t(a, b); insert into t values (1, 'p'), (2, 'q');"
            return [*words, ":memory:", table + ";".join(pieces)]
        case "tinyxml2":
            return [f"<root>{''.join(pieces)}</root>"]
        case "ninja":
            file.write_text("rule cc\n  command = cc $flags $in\n" + "\n".join(pieces) + "\n")
            return [*words, "-f", str(file), "-t", "targets", "all"]
        case "regex-syntax":
            return ["".join(pieces)]
        case "bzip2":
            packed = bytearray(bz2.compress(" ".join(pieces).encode() * 20, chance.randint(1, 9)))
            # The piece names the field to damage, by its offset in the file.
            if offset := {"magic": 1, "level": 3, "block": 5, "checksum": 11}.get(piece):
                packed[offset] ^= 0x40
            file.write_bytes(packed)
            return [*(words or ["-t"]), str(file)]
    return pieces
