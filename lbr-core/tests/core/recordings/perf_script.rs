use lbr_core::format::Input;
use lbr_core::model::{BranchKind, RemovalReason, ThreadId};
use lbr_testdata::Program;

use super::{load, load_input};

const MMAP: &str = "PERF_RECORD_MMAP2 7/7: [0x555500001000(0x1000) @ 0x1000 08:02 1 2]: r-xp /opt/my app (v2)/app\n";
const EDGES: [&str; 2] = ["app+1020 -> app+1010 x2", "app+1030 -> app+1080 x1"];

/// Three entries, newest first, with `dso` after each address and `flags` after each pair.
fn entries(dso: &str, flags: &str) -> String {
    let entry = |(from, to)| format!(" 0x555500001{from}{dso}/0x555500001{to}{dso}{flags} ");
    [("030", "080"), ("020", "010"), ("020", "010")]
        .map(entry)
        .concat()
}

fn clean_text() -> String {
    format!(
        "{MMAP}{0}{1}\n{0}{1}\n",
        "  app 7/8 [001] 5.25: cycles:u:     555500001080",
        entries("", "/P/-/-/3/COND/-")
    )
}

#[test]
fn entries_from_every_version_of_perf_parse() {
    let versions = [
        "",
        "/P/-/-",
        "/P/X/A/7",
        "/M/-/-/7/",
        "/P/-/-/7/COND",
        "/P/-/-/7//-",
        "/-/-/-/0/NEW_TYPE/SPEC_CORRECT_PATH",
    ];
    for flags in versions {
        for dso in ["", "(/opt/my app (v2)/app)", " (/opt/my app (v2)/app)"] {
            if !flags.is_empty() || dso.is_empty() {
                let loaded = load(format!("{MMAP}{}\n", entries(dso, flags))).unwrap();
                assert_eq!(loaded.edges(), EDGES, "{dso}{flags}");
                assert_eq!(loaded.runs(), ["app+1010..1020 x1", "app+1010..1030 x1"]);
                assert!(loaded.warnings.is_empty(), "{:?}", loaded.warnings);
            }
        }
    }
}

#[test]
fn not_taken_and_wrong_path_entries_never_count_as_taken() {
    let text = "0x20/0x10/P/-/-/1/COND/- 0x18/0x1a/PN/-/-/1/COND/- 0x14/0x16/MN/-/-/1//- 0x12/0x90/P/-/-/0//SPEC_WRONG_PATH 0x20/0x10/M/-/-/4/COND/- 0x20/0x10/P/-/-/4/COND/-";
    let loaded = load(text).unwrap();
    let [(edge, totals)] = loaded.profile.edges() else {
        panic!("{:?}", loaded.edges())
    };
    assert_eq!(
        (edge.kind, totals.count, totals.mispredicts.unwrap().sum),
        (BranchKind::Cond, 3, 1)
    );
    assert_eq!(loaded.profile.removed()[&RemovalReason::NotTaken], 2);
    assert_eq!(loaded.runs(), ["[unknown]+10..20 x2"]);
}

#[test]
fn an_unknown_prediction_is_no_rate() {
    let loaded = load(entries("", "/-/-/-/0")).unwrap();
    assert!(
        loaded.json()["edges"][0]["mispredicts"].is_null()
            && loaded.json()["edges"][0]["cycles"].is_null()
    );
    assert!(
        !loaded
            .report(|report| report.to_string())
            .to_lowercase()
            .contains("mispredict")
    );
    assert!(
        load(entries("", "/P/-/-/0"))
            .unwrap()
            .report(|report| report.to_string())
            .contains("mispredicted")
    );
}

#[test]
fn columns_and_call_chains_reach_the_sample() {
    let sample = &load(clean_text()).unwrap().samples[0];
    assert_eq!(
        (sample.comm.as_deref(), sample.event.as_deref()),
        (Some("app"), Some("cycles:u"))
    );
    assert_eq!(
        (sample.thread, sample.cpu, sample.time_ns),
        (
            Some(ThreadId { pid: 7, tid: 8 }),
            Some(1),
            Some(5_250_000_000)
        )
    );

    let chain = "app 7/8 5.25: cycles:u: \n\t            1080 leaf+0x0 (/opt/app)\n\t            1035 main+0x5 (/opt/app)\n";
    let loaded = load(format!("{MMAP}{chain}{}\n\n", entries("", "/P/-/-/3"))).unwrap();
    let frames: Vec<_> = loaded.samples[0]
        .stack
        .iter()
        .flat_map(|stack| stack.iter())
        .map(|frame| loaded.label(frame.place))
        .collect();
    assert_eq!(
        (frames, loaded.edges()),
        (
            vec!["app+1080".into(), "app+1035".into()],
            EDGES.map(String::from).to_vec()
        )
    );
}

#[test]
fn offsets_and_dsoff_need_no_mmap_line() {
    let offsets = "0x1030 (/a/app)/0x1080 (/a/app)/P/-/-/1 0x1020 (/a/app)/0x1010 (/a/app)/P/-/-/1 0x1020 (/a/app)/0x1010 (/a/app)/P/-/-/1";
    assert_eq!(load(offsets).unwrap().edges(), EDGES);
    let dsoff = "0x555500001020 (/a/app+0x1020)/0x555500001010 (/a/app+0x1010)/P/-/-/1";
    assert_eq!(load(dsoff).unwrap().edges(), ["app+1020 -> app+1010 x1"]);
}

#[test]
fn a_program_with_fixed_addresses_needs_no_mmap_line() {
    let program = Program::new("demo.c").flags(["-no-pie"]).build();
    let input = Input::from_bytes("test", b"0x401020/0x401010/P/-/-/1").with_programs(&[program]);
    assert_eq!(
        load_input(input).unwrap().edges(),
        ["demo+1020 -> demo+1010 x1"]
    );
}

#[test]
fn names_may_hold_anything_and_the_first_may_be_stuck_to_a_column() {
    let (a, b) = ("operator/=(a<b>&, \"c\")", "net/http.(*T).Get");
    let line = format!(
        "{a}+0x9/{b}+0x0/P/-/-/1/CALL/- {a}+0x4/{a}+0x6/M/-/-/2//- [unknown]/{a}+0x0/P/-/-/1//- \n"
    );
    for columns in [
        "",
        "          401136",
        "app 7/7 1.5: cycles:  401136 main",
        "  401136 main+0x1 (/bin/app)",
    ] {
        let expected = [
            format!("[unknown]+0 -> {a}+0 x1"),
            format!("{a}+4 -> {a}+6 x1"),
            format!("{a}+9 -> {b}+0 x1"),
        ];
        assert_eq!(
            load(format!("{columns}{line}")).unwrap().edges(),
            expected,
            "{columns}"
        );
    }
}

#[test]
fn text_as_people_save_it_reads_like_clean_text() {
    let listing = "ID: 0 from f+22 to g+0\nID: 1 from f+20 to f+13\nID: 2 from main+5 to f+0\n";
    let column = "0x1020/0x1010/P/-/-/2\n0x1030/0x1080/M/-/-/4\n0x1090/0x1000/P/-/-/1\n";
    for text in [&clean_text(), listing, column] {
        let each_line =
            |change: fn(&str) -> String| text.lines().map(change).collect::<String>().into_bytes();
        let utf16 = |bom: &str, order: fn(u16) -> [u8; 2]| {
            format!("{bom}{text}")
                .encode_utf16()
                .flat_map(order)
                .collect()
        };
        let variants: [Vec<u8>; _] = [
            each_line(|line| format!("{line}\r\n")),
            each_line(|line| format!("{line}\r")),
            each_line(|line| format!("{line}\n\n")),
            each_line(|line| format!("> > {line}\n>\n")),
            each_line(|line| format!("\x1b[1;32m{}\x1b[0m\n", line.replace("0x", "\x1b[33m0x"))),
            each_line(|line| format!("    {}\n", line.replace(' ', "\u{a0}"))),
            format!("\u{feff}{}", text.trim_end()).into(),
            format!(
                "On Monday, someone wrote:\n$ sudo perf script -F +brstack\n# ========\n```\n{text}```\n$ "
            )
            .into(),
            utf16("\u{feff}", u16::to_le_bytes),
            utf16("\u{feff}", u16::to_be_bytes),
            utf16("", u16::to_le_bytes),
        ];
        let expected = load(text).unwrap().json();
        for variant in variants {
            let loaded = load(&variant).unwrap();
            assert_eq!(
                (loaded.json(), loaded.warnings),
                (expected.clone(), vec![]),
                "{}",
                String::from_utf8_lossy(&variant)
            );
        }
    }
}

#[test]
fn one_entry_a_line_is_one_stack_in_either_order() {
    let lines = [
        "0x1020/0x1010/P/-/-/2",
        "0x1030/0x1080/M/-/-/4",
        "0x1090/0x1100/P/-/-/1",
    ];
    for text in [
        lines.join("\n"),
        lines.into_iter().rev().collect::<Vec<_>>().join("\n"),
    ] {
        assert_eq!(
            load(text).unwrap().runs(),
            ["[unknown]+1010..1030 x1", "[unknown]+1080..1090 x1"]
        );
    }
}

#[test]
fn text_cut_at_any_byte_invents_no_branch() {
    let text = clean_text();
    let edge_of = |edge: &str| edge.rsplit_once(" x").unwrap().0.to_owned();
    for length in text.find("/COND").unwrap() + 12..text.len() {
        let edges = load(&text[..length]).unwrap().edges();
        assert!(
            edges
                .iter()
                .all(|edge| EDGES.map(edge_of).contains(&edge_of(edge))),
            "cut at {length}: {edges:?}"
        );
    }
    let cut = load(&text[..text.len() - 24]).unwrap();
    assert!(
        cut.warnings[0].contains("line 3 (byte "),
        "{:?}",
        cut.warnings
    );
}

#[test]
fn text_without_branches_is_refused() {
    let plain = load("app 7 5.25: 1 cycles:u: 401136 main+0x2 (/bin/app)\n").unwrap_err();
    assert!(
        plain.cause().contains("no branch stacks") && plain.remedy().unwrap().contains("brstack")
    );
    assert!(load("hello\n").unwrap_err().cause().contains("format"));
    assert!(
        load_input(Input::from_reader("test", std::io::repeat(b'y')))
            .unwrap_err()
            .cause()
            .contains("16 MiB")
    );
}

#[test]
fn names_stay_text_in_csv_and_on_a_terminal() {
    let loaded = load("=cmd|x,\"y\"+0x1/@sum\u{7}\u{9b}+0x0/P/-/-/1\n").unwrap();
    let mut csv = Vec::new();
    loaded
        .report(|report| report.write_csv(&mut csv, 10))
        .unwrap();
    let csv = String::from_utf8(csv).unwrap();
    assert!(
        csv.contains(",\"'=cmd|x,\"\"y\"\"\",") && csv.contains(",'@sum"),
        "{csv}"
    );
    assert!(
        !loaded
            .report(|report| report.to_string())
            .contains(['\u{7}', '\u{9b}'])
    );
    assert_eq!(loaded.json()["edges"][0]["from"]["symbol"], "=cmd|x,\"y\"");
}
