//! `lbr why`. The expected lines are those that comments in `orders.c` mark.

use std::fs;

use lbr_testdata::{Program, repository};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::graphs::{items, json, lbr, read};

const GOOD: &str = "./app -q 1 2 3";
/// It also differs in an option and in a price, before the order that is too large.
const BAD: &str = "./app -v 1x3 2 5000 4";

fn source() -> String {
    fs::read_to_string(repository().join("testdata/programs/why/orders.c")).unwrap()
}

fn line_of(mark: &str) -> usize {
    1 + source()
        .lines()
        .position(|line| line.ends_with(mark))
        .unwrap()
}

fn folder_with_app(level: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let program = Program::new("why/orders.c").flags([level]).build();
    fs::copy(program, folder.path().join("app")).unwrap();
    folder
}

fn record(folder: &TempDir, options: &str, command: &str) {
    let ran = lbr(
        folder,
        &format!("record --engine software {options} -- {command}"),
    );
    assert!(ran.stderr.contains("wrote exact counts"), "{ran:?}");
}

fn first(why: &Value) -> &Value {
    items(&why["suspects"])
        .first()
        .unwrap_or_else(|| panic!("{why}"))
}

/// How often a run went each way, the fewer first: the compiler chooses which is taken.
fn ways(decisions: &Value) -> [u64; 2] {
    let mut counts = ["taken", "not_taken"].map(|way| decisions[way].as_u64().unwrap());
    counts.sort_unstable();
    counts
}

fn functions(stack: &Value) -> Vec<&str> {
    items(stack)
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or_default())
        .collect()
}

#[test]
fn the_cause_comes_before_harmless_turns_and_the_report() {
    for level in ["-O0", "-O2"] {
        let folder = folder_with_app(level);
        let why = json(&folder, &format!("why -- {GOOD} ::: {BAD}"));
        let cause = first(&why);
        assert_eq!(cause["at"]["line"], line_of("the cause"), "{level}: {why}");
        assert_eq!(cause["leads_to"]["line"], line_of("its way"));
        assert_eq!(
            (ways(&cause["good"]), ways(&cause["bad"])),
            ([0, 3], [1, 2])
        );
        assert_eq!(
            functions(&cause["stack"])[..4],
            ["add_order", "add_all", "guarded", "main"]
        );
        assert_eq!(cause["stack"][1]["line"], line_of("the call"));

        let has = |list: &str, mark| {
            items(&why[list])
                .iter()
                .any(|one| one["at"]["line"] == line_of(mark))
        };
        assert!(has("suspects", "harmless option") && has("suspects", "harmless price"));
        assert!(has("aftermath", "the report") && !has("aftermath", "harmless price"));
    }
}

#[test]
fn the_text_and_the_picture_show_both_ways() {
    let folder = folder_with_app("-O0");
    let ran = lbr(
        &folder,
        &format!("why -o - -o why.svg -o why.png -- {GOOD} ::: {BAD}"),
    );
    assert_eq!(ran.status, 0, "{ran:?}");
    let text = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "bad exit 1",
        "part in add_order",
        "if (pieces > 1000)",
        "no 3 2",
        "yes 0 1",
        "calls give_up",
    ] {
        assert!(text.contains(part), "{part}: {}", ran.stdout);
    }

    let picture = read(&folder, "why.svg");
    for part in ["pieces &gt; 1000", "bad 1", "good 3 · bad 2"] {
        assert!(picture.contains(part), "{part}");
    }
}

#[test]
fn threads_children_and_longjmp_are_followed() {
    let folder = folder_with_app("-O2");
    for how in ["-t", "-p", "-j"] {
        let why = json(
            &folder,
            &format!("why -- ./app {how} 1 2 ::: ./app {how} -v 1x3 5000"),
        );
        assert_eq!(
            first(&why)["at"]["line"],
            line_of("the cause"),
            "{how}: {why}"
        );

        if how == "-j" {
            let is_landing = |suspect: &&Value| suspect["at"]["line"] == line_of("the landing");
            let landing = items(&why["suspects"]).iter().find(is_landing).unwrap();
            assert_eq!(functions(&landing["stack"])[..2], ["guarded", "main"]);
        }
    }
}

#[test]
fn a_flaky_run_is_explained() {
    let folder = folder_with_app("-O1");
    let why = json(&folder, "why --runs 20 -- ./app -r");
    let cause = first(&why);
    assert_eq!(cause["at"]["line"], line_of("the cause"), "{why}");
    let runs = |of: &Value| json!([of["good"]["runs"], of["bad"]["runs"]]);
    assert_eq!((runs(&why), runs(cause)), (json!([18, 2]), json!([0, 2])));

    let ran = lbr(&folder, "why --runs 2 -- ./app 1");
    assert!(
        ran.status == 125 && ran.stderr.contains("none of 2 runs failed"),
        "{ran:?}"
    );
}

#[test]
fn recordings_tell_as_much_as_their_order_allows() {
    let folder = folder_with_app("-O1");
    record(&folder, "-o good.lbr", GOOD);
    record(&folder, "-o bad.lbr", BAD);
    let why = json(&folder, "why good.lbr bad.lbr");
    assert_eq!(
        (&first(&why)["at"]["line"], &why["order"]),
        (&json!(line_of("the cause")), &json!("complete"))
    );

    // A turn that a second good run takes too separates them less well.
    record(&folder, "-o priced.lbr", "./app -v 1x3");
    let lines = |why: Value| {
        items(&why["suspects"])
            .iter()
            .map(|one| one["at"]["line"].clone())
            .collect::<Vec<_>>()
    };
    let ranked = lines(json(
        &folder,
        "why good.lbr priced.lbr --bad bad.lbr --only add_order",
    ));
    assert_eq!(ranked, [line_of("the cause"), line_of("harmless price")]);

    for (order, known) in [("0", "unknown"), ("1000", "partial")] {
        record(
            &folder,
            &format!("--order {order} -o bad.lbr"),
            "./app -w300000 5000",
        );
        let why = json(&folder, "why good.lbr bad.lbr");
        assert_eq!(why["order"], known);
        assert!(lines(why).contains(&json!(line_of("the cause"))));
        assert!(
            lbr(&folder, "why good.lbr bad.lbr")
                .stdout
                .contains("is a guess")
        );
    }
}

#[test]
fn runs_that_do_not_part_are_sent_to_diff() {
    let folder = folder_with_app("-O1");
    for (second, verdict) in [("1 2", "same"), ("1 2 3 4", "counts-differ")] {
        let commands = format!("-- ./app 1 2 ::: ./app {second}");
        let why = json(&folder, &format!("why {commands}"));
        assert_eq!(
            (&why["verdict"], &why["suspects"]),
            (&json!(verdict), &json!([]))
        );
        let ran = lbr(&folder, &format!("why -o - -o why.svg {commands}"));
        assert!(read(&folder, "why.svg").contains("did not part"));
        assert!(
            ran.status == 0 && ran.stdout.contains("lbr diff"),
            "{ran:?}"
        );
    }
}

#[test]
fn two_builds_are_matched_through_an_edit() {
    let folder = folder_with_app("-O2");
    let edited = format!(
        "// One.\n// Two.\n{}",
        source().replace("pieces > 1000", "pieces % 7 == 3")
    );
    let file = folder.path().join("edited.c");
    fs::write(&file, edited).unwrap();
    fs::copy(
        Program::new(file).flags(["-O2"]).build(),
        folder.path().join("new"),
    )
    .unwrap();

    let why = json(&folder, &format!("why -- {GOOD} ::: ./new -v 1x3 2 3"));
    assert_eq!(first(&why)["at"]["line"], line_of("the cause") + 2, "{why}");
    assert_eq!(ways(&first(&why)["good"]), [0, 3]);
}

#[test]
fn a_lone_edit_comes_first_though_it_goes_no_new_way() {
    let folder = folder_with_app("-O2");
    let file = folder.path().join("edited.c");
    fs::write(&file, source().replace("*rest == 'x'", "*rest != 'x'")).unwrap();
    fs::copy(
        Program::new(file).flags(["-O2"]).build(),
        folder.path().join("new"),
    )
    .unwrap();

    let why = json(&folder, "why -- ./app 1x3 2 ::: ./new 1x3 2 5000");
    assert_eq!(
        first(&why)["at"]["line"],
        line_of("harmless price"),
        "{why}"
    );
    assert_eq!(first(&why)["edited"], true);
}

#[test]
fn the_test_that_raises_an_error_comes_before_its_lookup() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(
        Program::new("why/lookup.c").flags(["-O1"]).build(),
        folder.path().join("app"),
    )
    .unwrap();
    let why = json(&folder, "why -- ./app two one ::: ./app one nine");
    assert_eq!(
        first(&why)["at"]["line"],
        crate::snap::line_of("why/lookup.c", "the test"),
        "{why}"
    );
}

#[test]
fn samples_say_what_they_cannot_know() {
    let folder = tempfile::tempdir().unwrap();
    let stack = format!("{}\n", " 0x401020/0x401000/P/-/-/5".repeat(4));
    fs::write(folder.path().join("samples.txt"), stack).unwrap();
    let ran = lbr(&folder, "why samples.txt samples.txt");
    assert!(
        ran.status == 0 && ran.stdout.contains("Samples cannot tell"),
        "{ran:?}"
    );
    assert_eq!(json(&folder, "why samples.txt samples.txt")["exact"], false);
}

#[test]
fn mistakes_get_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        "why",
        "why a",
        "why a b c",
        "why --bad a",
        "why -- true",
        "why -- true :::",
    ] {
        let ran = lbr(&folder, arguments);
        assert!(
            ran.status == 2 && ran.stderr.contains(":::"),
            "{arguments}: {ran:?}"
        );
    }
    let ran = lbr(&folder, "why -- true ::: ./missing");
    assert!(
        ran.status == 125 && ran.stderr.contains("./missing"),
        "{ran:?}"
    );
}
