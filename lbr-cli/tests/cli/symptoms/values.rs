//! Values by name and type, and conditions on them.

use super::{all_values, program, values_of};
use crate::folder::Folder;
use crate::snap::{snap, snap_json};

/// A program, a function, a condition, and how the values begin at each hit that passes it.
pub type ValueCase = (
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

const FIRST_SCALARS: &str = "count = -3, byte = 200, flag = true, colour = BLUE, \
                             text = \"héllo \\\"there\\\"\\n\", wide = 1099511627776, last = -7";
const SECOND_SCALARS: &str =
    "count = 4, byte = 1 '\\u{1}', flag = false, colour = 9, text = NULL, wide = -1, last = 7";

/// Both engines must give these.
pub const CASES: &[ValueCase] = &[
    ("values.c", "scalars", "1", &[FIRST_SCALARS, SECOND_SCALARS]),
    (
        "values.c",
        "scalars",
        "count < 0 && colour == BLUE && last == -7",
        &[FIRST_SCALARS],
    ),
    (
        "values.c",
        "scalars",
        "text && text ~ \"h*there?\\n\"",
        &[FIRST_SCALARS],
    ),
    (
        "values.c",
        "scalars",
        "comm == \"values\" && pid == tid && !flag",
        &[SECOND_SCALARS],
    ),
    (
        "values.c",
        "serve",
        "request->length > 4096 && ret != 0",
        &["request = 0x7f"],
    ),
    (
        "values.c",
        "serve",
        "request->next->next->path == \"/etc/app.conf\"",
        &["request = 0x7f"],
    ),
    (
        "values.c",
        "serve",
        "request->kind == 5 && request->is_urgent || request->tag ~ \"sec*\"",
        &["request = 0x7f"; 2],
    ),
    ("values.c", "serve", "request->path == \"/etc/app\"", &[]),
    (
        "values.c",
        "check",
        "ret == STATUS_BROKEN",
        &[
            "number = 5, ret = STATUS_BROKEN",
            "number = 10, ret = STATUS_BROKEN",
        ],
    ),
    (
        "values.c",
        "open",
        "errno == EISDIR && ret < 0",
        &["path = \"/\", flags = O_WRONLY|O_CREAT, mode = 0644, ret = -1 EISDIR"],
    ),
    (
        "values.c",
        "open",
        "flags & O_CLOEXEC && ret",
        &["path = \"/no/such/file\", flags = O_RDONLY|O_CLOEXEC, ret = -1 ENOENT"],
    ),
    (
        "values.cpp",
        "shop::Basket::add",
        "name == \"pear\" && size == Large && this->items == 0",
        &["this = 0x7f"],
    ),
    (
        "values.rs",
        "values::weigh",
        "name ~ \"qu*\"",
        &["name = \"quince\", parts = [3, 4], limit = Some(2)"],
    ),
    (
        "values.rs",
        "values::weigh",
        "ret == Err",
        &[
            "name = \"\", parts = [3, 4], limit = <not kept until the return>, ret = Err(Empty)",
            "name = \"quince\", parts = [3, 4], limit = <not kept until the return>, ret = Err(TooLong(6))",
        ],
    ),
    (
        "values.rs",
        "values::halve",
        "ret != None",
        &["number = 8, ret = Some(4)"],
    ),
    (
        "values.go",
        "main.weigh",
        "count > 0",
        &["count = 5, name = \"pear\", parts = [3, 4]"],
    ),
    (
        "values.go",
        "main.weigh",
        "name == \"\"",
        &["count = -6, name = \"\", parts = []"],
    ),
];

pub fn assert_values(found: &[String], case: &ValueCase) {
    let expected = case.3;
    let is_right = found.len() == expected.len()
        && found
            .iter()
            .zip(expected)
            .all(|(found, start)| found.starts_with(start));
    assert!(is_right, "{case:?}: {found:#?}");
}

fn check_cases(is_chosen: impl Fn(&str) -> bool) {
    for case @ &(file, function, condition, _) in CASES.iter().filter(|case| is_chosen(case.0)) {
        assert_values(
            &all_values(&["--on", function, "--if", condition], file, &[]),
            case,
        );
    }
}

#[test]
fn values_and_conditions_in_c_cpp_and_rust() {
    check_cases(|file| file != "values.go");

    let mixed = all_values(&["--on", "mixed", "--skip", "0"], "values.c", &[]);
    assert_eq!(
        mixed,
        ["ratio = 1.5, point = {x = 3, y = -4}, scale = 0.25"]
    );
    let added = all_values(&["--on", "shop::Basket::add"], "values.cpp", &[]);
    assert!(
        added[0].contains("name = \"pear\", note = \"ripe\", size = Large, prices = 0x7f"),
        "{added:?}"
    );
    assert!(
        added[1].contains("name = \"a name that is too long to lie inside\""),
        "{added:?}"
    );
}

#[test]
#[ignore = "needs Go"]
fn values_and_conditions_in_go() {
    check_cases(|file| file == "values.go");
    let results = all_values(&["--on", "main.weigh", "--return"], "values.go", &[]);
    assert!(
        results[0].ends_with("ret = (10, nil)") && results[1].contains("ret = (-1, error(0x"),
        "{results:?}"
    );
}

#[test]
fn bad_pointers_and_hostile_strings_harm_neither_program_nor_terminal() {
    let ran = snap(
        &["--on", "show", "--count", "all", "--view", "story"],
        &program("values.c"),
        &[],
    );
    assert_eq!(ran.status, 0);
    assert!(
        ran.stdout
            .contains(&format!("text = \"{}\"...)", "a".repeat(200))),
        "{ran:?}"
    );
    assert!(
        ran.stdout.contains(r#"show(text = "\x1b[2J\xff\u{202e}")"#),
        "{ran:?}"
    );
    assert!(
        ran.stdout.contains("show(text = 0x10 <unreadable>)"),
        "{ran:?}"
    );
    assert!(!ran.stdout.contains(['\x1b', '\u{202e}']));

    let options = [
        "--on",
        "serve",
        "--if",
        "request->length > 0",
        "--count",
        "all",
        "--format",
        "json",
    ];
    let ran = snap(&options, &program("values.c"), &[]);
    assert_eq!((ran.status, ran.json_lines().len()), (0, 2));
    assert!(
        ran.stderr.contains("could not be read at 2 of the calls"),
        "{ran:?}"
    );
}

#[test]
fn a_condition_that_does_not_fit_says_what_there_is() {
    for (condition, advice) in [
        ("requst->length", "request"),
        ("request->size > 1", "length"),
    ] {
        let ran = snap(
            &["--on", "serve", "--if", condition],
            &program("values.c"),
            &[],
        );
        assert!(ran.status == 125 && ran.stderr.contains(advice), "{ran:?}");
    }
}

#[test]
fn values_are_kept_in_a_file_and_join_the_listing() {
    let folder = Folder::with(&program("values.c"));
    folder.lbr("snap --engine software --on scalars -o hits.lbr -- ./app");
    assert_eq!(
        values_of(&folder.lbr("show --format json hits.lbr").json_lines()[0]),
        FIRST_SCALARS
    );

    let listing = folder.lbr("show hits.lbr").stdout;
    let lines: Vec<_> = listing.lines().collect();
    assert!(
        lines[1].starts_with("arg0 = -3, arg1 = 200")
            && lines[2].starts_with("scalars(count = -3,"),
        "{listing}"
    );
    assert!(
        lines.iter().all(|line| line.chars().count() <= 120),
        "{listing}"
    );
}

#[test]
#[ignore = "needs gdb"]
fn values_agree_with_gdbs() {
    let folder = Folder::with(&program("values.c"));
    for (function, names) in [
        ("scalars", &["count", "flag", "colour", "wide", "last"][..]),
        ("mixed", &["ratio", "point", "scale"]),
    ] {
        let told = folder.tool(&format!(
            "gdb -nx -batch -ex 'break *{function}' -ex run -ex 'info args' ./app"
        ));
        let hit = snap_json(&["--on", function], &folder.path("app"), &[]).remove(0);
        for name in names {
            let line = told
                .lines()
                .find(|line| line.starts_with(&format!("{name} = ")))
                .expect(&told);
            assert!(
                format!("{}, ", values_of(&hit)).contains(&format!("{line}, ")),
                "{line}: {hit}"
            );
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn system_calls_agree_with_straces() {
    let folder = Folder::with(&program("values.c"));
    folder.tool("strace -o calls -s 200 -e trace=openat,access ./app");
    let theirs: Vec<_> = folder
        .read("calls")
        .lines()
        .filter_map(|line| {
            let (call, result) = line.rsplit_once(" = ")?;
            let arguments = call.trim_end().split_once('(')?.1.strip_suffix(')')?;
            // strace gives the C library's -1 for each error.
            let result = result.split(' ').take(2).last()?;
            Some(format!("{arguments}, {result}"))
        })
        .collect();

    let options = [
        "--on",
        "syscall:openat",
        "--on",
        "syscall:access",
        "--return",
        "--count",
        "all",
    ];
    let ours = snap_json(&options, &folder.path("app"), &[])
        .into_iter()
        .map(|hit| {
            let texts = hit["values"]
                .as_array()
                .unwrap()
                .iter()
                .map(|value| value["text"].as_str().unwrap());
            Vec::from_iter(texts.map(|text| {
                text.strip_prefix('-')
                    .map_or(text, |error| error.split(' ').nth(1).unwrap())
            }))
            .join(", ")
        });
    assert!(theirs.len() >= 4);
    assert_eq!(Vec::from_iter(ours), theirs);
}
