//! The text of `perf report -D` and `perf script -D`.

use lbr_core::model::{BranchKind, RemovalReason, ThreadId};

use super::load;

const HEAD: &str = "\
0 0 0xf0 [0x60]: PERF_RECORD_MMAP2 7/7: [0x401000(0x1000) @ 0x1000 00:00 0 0]: r-xp /opt/app
3 5250000000 0x150 [0x70]: PERF_RECORD_SAMPLE(IP, 0x2): 7/8: 0x401017 period: 1 addr: 0
";

/// Five samples of the same three branches.
fn real_dump() -> String {
    std::fs::read_to_string(
        lbr_testdata::repository().join("testdata/recordings/perf-6.1-dump.txt"),
    )
    .unwrap()
}

/// A sample of two entries that both end in `tail`.
fn sample(tail: &str) -> String {
    format!(
        "{HEAD}... branch stack: nr:2\n.....  0: 0000000000401005 -> 0000000000401017{tail}\n\
         .....  1: 000000000040100c -> 0000000000401005{tail}\n ... thread: my app:8\n ...... dso: /opt/app\n"
    )
}

#[test]
fn a_real_dump_gives_its_samples_however_it_was_saved() {
    let text = real_dump();
    let whole = load(&text).unwrap();
    let edges = [
        "1005 -> worker+1017",
        "100c -> worker+1005",
        "1017 -> worker+100a",
    ];
    assert_eq!(whole.edges(), edges.map(|edge| format!("worker+{edge} x5")));
    assert_eq!(
        whole.profile.edges()[2].1.cycles.unwrap().sum,
        10 + 8 + 5 + 3 + 1
    );

    let each_line = |change: fn(&str) -> String| text.lines().map(change).collect::<String>();
    let variants = [
        each_line(|line| format!("> {line}\r\n\r\n")),
        each_line(|line| {
            format!(
                "    {}\n",
                line.split_whitespace().collect::<Vec<_>>().join(" ")
            )
        }),
        each_line(|line| {
            if line.starts_with(". ") {
                String::new()
            } else {
                format!("{line}\n")
            }
        }),
        each_line(|line| {
            if line.contains("->") || line.contains("MMAP2 0") {
                format!("{line}\n")
            } else {
                String::new()
            }
        }),
        // As `perf script -D -F +brstack` prints each sample twice.
        text.replace(
            "dso: /opt/service/bin/worker\n",
            "dso: x\n  401017 0x401005/0x401017/P/-/-/1\n",
        ),
    ];
    for variant in variants {
        let loaded = load(&variant).unwrap();
        assert_eq!(
            (loaded.json(), loaded.warnings),
            (whole.json(), vec![]),
            "{variant}"
        );
    }
}

#[test]
fn entries_from_every_version_of_perf_parse() {
    let versions = [
        ("", None, None, BranchKind::Unknown),
        (" 0 cycles      0", None, None, BranchKind::Unknown),
        (
            " 12 cycles  PAT 0",
            Some(12),
            Some(false),
            BranchKind::Unknown,
        ),
        (
            " 12 cycles M    0 IND_CALL",
            Some(12),
            Some(true),
            BranchKind::IndirectCall,
        ),
        (
            " 12 cycles  P   0 COND NON_SPEC_CORRECT_PATH",
            Some(12),
            Some(false),
            BranchKind::Cond,
        ),
    ];
    for (tail, cycles, mispredicted, kind) in versions {
        let loaded = load(sample(tail)).unwrap();
        assert_eq!(
            loaded.edges(),
            ["app+1005 -> app+1017 x1", "app+100c -> app+1005 x1"]
        );
        let newest = loaded.samples[0].branches[1];
        assert_eq!(
            (newest.cycles, newest.mispredicted, newest.kind),
            (cycles, mispredicted, kind),
            "{tail}"
        );
    }
}

#[test]
fn columns_call_chains_and_losses_are_read() {
    let chain = "... FP chain: nr:3\n.....  0: fffffffffffffe00\n.....  1: 0000000000401017\n\
                 .....  2: 000000000040100a\n... branch stack:";
    let counters = "... branch stack counters: nr:2\n.....  0: 0000000000000001\n ... thread";
    let text = sample("")
        .replace("... branch stack:", chain)
        .replace(" ... thread", counters);
    let loaded = load(text + "3 6 0x200 [0x28]: PERF_RECORD_LOST: id:9: lost:41\n").unwrap();
    let sample = &loaded.samples[0];
    assert_eq!(
        (
            sample.thread,
            sample.cpu,
            sample.time_ns,
            sample.comm.as_deref()
        ),
        (
            Some(ThreadId { pid: 7, tid: 8 }),
            Some(3),
            Some(5_250_000_000),
            Some("my app")
        )
    );
    let frames: Vec<_> = sample
        .stack
        .as_ref()
        .unwrap()
        .iter()
        .map(|frame| loaded.label(frame.place))
        .collect();
    assert_eq!(frames, ["app+1017", "app+100a"]);
    assert_eq!((loaded.profile.lost(), loaded.warnings.len()), (41, 0));
}

#[test]
fn a_wrong_path_is_never_taken_even_where_only_the_bytes_show_it() {
    let named = load(sample(" 0 cycles  P   0  SPEC_WRONG_PATH")).unwrap();
    assert_eq!(named.profile.removed()[&RemovalReason::WrongPath], 2);

    // Bit 24 of the first entry's flags, which perf 6.1 does not print.
    let marked = real_dump().replace(
        "12 00 00 00 00 00 00 00  ..@",
        "12 00 00 01 00 00 00 00  ..@",
    );
    assert!(load(marked).unwrap().profile.removed()[&RemovalReason::WrongPath] >= 5);
}

#[test]
fn open_calls_are_no_history() {
    for heading in [
        "... LBR call chain: nr:0\n... branch stack:",
        "... branch callstack:",
    ] {
        let error = load(sample("").replace("... branch stack:", heading)).unwrap_err();
        assert!(error.cause().contains("call stacks"), "{error}");
    }
    assert!(load(HEAD).unwrap_err().cause().contains("no branch stacks"));
}

#[test]
fn a_dump_that_is_cut_or_lacks_lines_invents_nothing_and_says_so() {
    let text = real_dump();
    let edge_of = |edge: &String| edge.rsplit_once(" x").unwrap().0.to_owned();
    let true_edges: Vec<_> = load(&text).unwrap().edges().iter().map(edge_of).collect();
    let last_sample = text.rfind("nr:3").unwrap() + 4;
    for length in last_sample..text.rfind(" -> ").unwrap() + 19 {
        let loaded = load(&text[..length]).unwrap();
        assert!(
            loaded
                .edges()
                .iter()
                .all(|edge| true_edges.contains(&edge_of(edge))),
            "cut at {length}"
        );
        assert_eq!(loaded.warnings.len(), 1, "cut at {length}");
    }

    // No code ran straight across the entry that is missing.
    let lines = text.lines().filter(|line| !line.starts_with(".....  1:"));
    let loaded = load(lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert!(
        loaded
            .samples
            .iter()
            .all(|sample| sample.branches[1].gap_before)
            && loaded.warnings.len() == 1
    );
}
