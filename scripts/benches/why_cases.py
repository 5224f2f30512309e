"""The rejected inputs and wrong options of the `why` corpus that its ranking was tuned on.

They are model-labelled: a model read each program's source and named the deciding line, before lbr ran on
any.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    program: str
    name: str
    good: str
    bad: str
    """These two are pieces of input, or with `is_option` the command's options."""
    file: str
    text: str
    """Found on the deciding line of `file`."""
    nth: int = 0
    """Which of the lines that hold `text`."""
    above: int = 0
    below: int = 0
    """How many lines around it belong to the same condition or `match`."""
    is_option: bool = False


CASES = [
    Case("jq", "escape", r'"a\nb"', r'"a\qb"', "jv_parse.c", "switch (c) {"),
    Case("jq", "key", '{"1": 2}', "{1: 2}", "jv_parse.c", "jv_get_kind(p->next) != JV_KIND_STRING"),
    Case("jq", "number", "1.5", "1.5.2", "jv_parse.c", "*end != 0"),
    Case("jq", "indent", "--indent 3 -S .", "-a --indent 9 .", "main.c", "indent > 7", is_option=True),
    Case("lua", "step", "for i = 1, 4, 2 do end", "for i = 1, 4, 0 do end", "lvm.c", "if (step == 0)"),
    Case(
        "lua",
        "insert",
        "table.insert({1, 2}, 2, 0)",
        "table.insert({1, 2}, 9, 0)",
        "ltablib.c",
        "pos - 1u < (lua_Unsigned)e",
        below=1,
    ),
    Case(
        "lua",
        "pattern",
        "string.find('abc', '[bc]')",
        "string.find('abc', '[bc')",
        "lstrlib.c",
        "l_unlikely(p == ms->p_end)",
        nth=1,
    ),
    Case("lua", "numeral", "local x = 1.5", "local x = 1.5.2", "llex.c", "luaO_str2num("),
    Case("lua", "option", "-E -v", "-W -vv", "lua.c", "argv[i][2] != '\\0'", nth=3, is_option=True),
    Case(
        "sqlite",
        "values",
        "insert into t(a, b) values (3, 4)",
        "insert into t(a, b) values (3, 4, 5)",
        "sqlite3.c",
        "nColumn!=pColumn->nId",
    ),
    Case(
        "sqlite",
        "column",
        "create table u(x, y)",
        "create table u(x, x)",
        "sqlite3.c",
        "p->aCol[i].hName==hName && sqlite3StrICmp(z,",
    ),
    Case(
        "sqlite",
        "order",
        "select a, b from t order by 2",
        "select a, b from t order by 3",
        "sqlite3.c",
        "iOrderByCol>pEList->nExpr",
    ),
    Case(
        "sqlite",
        "escape",
        "select b like 'p' escape '!' from t",
        "select b like 'p' escape '!!' from t",
        "sqlite3.c",
        "sqlite3Utf8CharLen((char*)zEsc, -1)!=1",
    ),
    Case("bzip2", "level", "sound", "level", "decompress.c", "s->blockSize100k < (BZ_HDR_0 + 1)", below=1),
    Case("bzip2", "checksum", "sound", "checksum", "bzlib.c", "calculatedBlockCRC != s->storedBlockCRC"),
    Case(
        "bzip2",
        "flags",
        "-t -v",
        "-s -t -c",
        "bzip2.c",
        "opMode == OM_TEST && srcMode == SM_F2O",
        is_option=True,
    ),
    Case("bzip2", "flag", "-tk", "-qtx", "bzip2.c", "switch (aa->name[j])", is_option=True),
    Case("cjson", "surrogate", r'"\ud83d\ude01"', r'"\ud83d\u0041"', "cJSON.c", "second_code < 0xDC00"),
    Case("cjson", "colon", '{"k": 1}', '{"k" 1}', "cJSON.c", "[0] != ':'"),
    Case("ninja", "rule", "build z.o: cc z.c", "build z.o: cxx z.c", "manifest_parser.cc", "if (!rule)"),
    Case(
        "ninja",
        "depth",
        "pool p\n  depth = 2",
        "pool p\n  depth = -2",
        "manifest_parser.cc",
        "if (depth < 0)",
    ),
    Case(
        "ninja",
        "twice",
        "rule as\n  command = as",
        "rule cc\n  command = as",
        "manifest_parser.cc",
        "LookupRuleCurrentScope(name) != NULL",
    ),
    Case("ninja", "jobs", "-v -j 4", "-k 2 -j 4x", "ninja.cc", "*end != 0 || value < 0", is_option=True),
    Case("tinyxml2", "quotes", '<x y="1"/>', "<x y=1/>", "tinyxml2.cpp", "*p != '\\\"' && *p != '\\''"),
    Case(
        "tinyxml2",
        "end tag",
        "<x>1</x>",
        "<x>1</y>",
        "tinyxml2.cpp",
        "StringEqual( endTag.GetStr(), ele->Name()",
    ),
    Case(
        "jsoncpp", "key twice", '{"k": 1, "l": 2}', '{"k": 1, "k": 2}', "json_reader.cpp", "rejectDupKeys_ &&"
    ),
    Case("jsoncpp", "colon", '{"k": 1}', '{"k" 1}', "json_reader.cpp", "!= tokenMemberSeparator", nth=1),
    Case("semver", "zero", "1.20.3", "1.02.3", "parse.rs", "value == 0 && len > 0"),
    Case("semver", "empty", "1.2.3-a", "1.2.3-", "parse.rs", "if pre.is_empty()"),
    Case("regex-syntax", "range", "[a-f]", "[f-a]", "ast/parse.rs", "if !range.is_valid()", nth=1),
    Case("regex-syntax", "count", "z{2,5}", "z{5,2}", "ast/parse.rs", "if !range.is_valid()"),
    Case(
        "serde_json",
        "colon",
        '{"k": 1}',
        '{"k" 1}',
        "de.rs",
        "Some(_) => Err(self.peek_error(ErrorCode::ExpectedColon))",
        above=5,
    ),
    Case(
        "serde_json",
        "zero",
        "0",
        "01",
        "de.rs",
        "b'0'..=b'9' => Err(self.peek_error(ErrorCode::InvalidNumber))",
        nth=1,
        above=1,
    ),
    Case("serde_json", "surrogate", r'"\ud83d\ude01"', r'"\ud83d\u0041"', "read.rs", "n2 < 0xDC00"),
]
