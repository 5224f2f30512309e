//! What llvm-profgen takes besides plain `perf script`: repeat counts, build ids and unsymbolized
//! profiles.

use std::path::PathBuf;

use lbr_core::format;
use lbr_core::format::{Input, LbrWriter};
use lbr_core::model::Modules;
use lbr_testdata::Program;

use super::{Loaded, load, load_input};

const ID: &str = "0123456789abcdef0123456789abcdef01234567";
/// One trip round the loop of `spin.s`, newest first.
const TRIP: &str =
    "0x401005/0x401017/P/-/-/1  0x40100c/0x401005/M/-/-/2  0x401017/0x40100a/P/-/-/3";

fn spin() -> PathBuf {
    Program::new("spin.s")
        .flags([
            "-nostdlib",
            "-static",
            &format!("-Wl,-Ttext=0x401000,--build-id=0x{ID}"),
        ])
        .build()
}

fn load_with(text: &str, program: PathBuf) -> lbr_core::Result<Loaded> {
    load_input(Input::from_bytes("test", text.as_bytes()).with_programs(&[program]))
}

fn trips(times: u64) -> [String; 3] {
    [
        "spin+1005 -> spin+1017",
        "spin+100c -> spin+1005",
        "spin+1017 -> spin+100a",
    ]
    .map(|edge| format!("{edge} x{times}"))
}

fn frames(loaded: &Loaded) -> Vec<String> {
    let stack = loaded.samples[0].stack.as_deref().unwrap_or_default();
    stack
        .iter()
        .map(|frame| loaded.label(frame.place))
        .collect()
}

fn stored(text: &str) -> Vec<u8> {
    let modules = Modules::default();
    let mut writer = LbrWriter::new(Vec::new(), &modules);
    let input = Input::from_bytes("test", text.as_bytes()).with_programs(&[spin()]);
    format::read(input, &modules, &mut writer).unwrap();
    writer.finish().unwrap()
}

#[test]
fn a_count_gives_what_that_many_copies_give() {
    let samples = [
        format!("          401017 {TRIP}\n"),
        format!("401017 {TRIP}\n"),
        format!(" {TRIP}\n"),
        format!("\t          401017\n\t          40100a\n {TRIP}\n"),
        format!("\t0x401017\n\t0x40100a\n {TRIP}\n"),
    ];
    for sample in samples {
        let copies = load_with(&sample.repeat(13), spin()).unwrap();
        assert_eq!(copies.edges(), trips(13), "{sample}");

        let text = format!("10\n{sample}{sample}0\n{sample}2\n{sample}");
        let each_line = |change: fn(&str) -> String| text.lines().map(change).collect::<String>();
        let variants = [
            text.clone(),
            each_line(|line| format!("{line}\r\n\r\n")),
            each_line(|line| format!("    {line}\n")),
            each_line(|line| format!("> {line}\n")),
            each_line(|line| format!("{line}  \n")),
            each_line(|line| format!("{}\n", line.trim())),
            each_line(|line| format!("{}\n", line.replace('\t', "        "))),
            format!("$ wc -l < counted.txt\n77\n$ cat counted.txt\n{text}"),
        ];
        for variant in variants {
            let loaded = load_with(&variant, spin()).unwrap();
            assert_eq!(
                (loaded.json(), frames(&loaded)),
                (copies.json(), frames(&copies)),
                "{variant}"
            );
            assert!(
                loaded.warnings.is_empty() && loaded.samples[0].thread.is_none(),
                "{variant}"
            );
        }
        assert_eq!(load(stored(&text)).unwrap().json(), copies.json());
    }
}

#[test]
fn a_pid_above_a_call_chain_is_no_count() {
    for pid in ["   77 ", "   77", "     77 ", "12345 ", "1234567 "] {
        let loaded = load_with(&format!("{pid}\n\t          401017\n {TRIP}\n"), spin()).unwrap();
        assert_eq!(loaded.edges(), trips(1), "{pid:?}");
        assert_eq!(
            loaded.samples[0].thread.unwrap().pid.to_string(),
            pid.trim()
        );
    }
}

#[test]
fn a_huge_count_takes_no_time_and_one_too_large_is_refused() {
    let loaded = load_with(&format!("1000000000000000\n {TRIP}\n"), spin()).unwrap();
    assert_eq!(loaded.edges(), trips(1_000_000_000_000_000));
    assert_eq!(
        loaded.profile.edges()[2].1.cycles.unwrap().sum,
        3_000_000_000_000_000
    );
    for count in ["18446744073709551615", "99999999999999999999999"] {
        assert!(
            load(format!("{count}\n {TRIP}\n"))
                .unwrap_err()
                .cause()
                .contains("too large")
        );
    }
}

#[test]
fn build_ids_choose_the_binary() {
    let prefixed = |id: &str| TRIP.replace("0x", &format!("{id}:0x"));
    for id in [ID, &ID[..8]] {
        let hybrid = format!(
            "2\n\t{id}:0x401017\n\t          {id}:40100a\n {}\n",
            prefixed(id)
        );
        let loaded = load_with(&hybrid, spin()).unwrap();
        assert_eq!(
            (loaded.edges(), frames(&loaded)),
            (
                trips(2).into(),
                vec!["spin+1017".into(), "spin+100a".into()]
            )
        );

        let loaded = load_with(&format!("   {id}:401017 {}\n", prefixed(id)), spin()).unwrap();
        assert_eq!(
            (loaded.edges(), loaded.warnings.len()),
            (trips(1).into(), 0)
        );
        assert_eq!(
            loaded.label(loaded.samples[0].ip.unwrap().place),
            "spin+1017"
        );
    }

    // The same address in another binary is other code.
    let loaded = load_with("0x401005/deadbeef:0x401017/P/-/-/1\n", spin()).unwrap();
    assert_eq!(loaded.edges(), ["spin+1005 -> [deadbeef]+401017 x1"]);
    assert!(loaded.warnings[0].contains("deadbeef") && loaded.warnings[0].contains("--binary"));

    let line = prefixed(ID);
    assert!(
        load_with(&line[..line.len() - 80], spin())
            .unwrap()
            .warnings[0]
            .contains("cut short")
    );
}

#[test]
fn without_mmap_lines_a_pie_has_its_link_time_addresses() {
    let pie = Program::new("spin.s")
        .flags(["-nostdlib", "-static-pie", "-Wl,-Ttext=0x1000"])
        .build();
    assert_eq!(
        load_with(&TRIP.replace("0x40", "0x"), pie.clone())
            .unwrap()
            .edges(),
        trips(1)
    );
    let loaded = load_with("0x555500001005/0x555500001017/P/-/-/1", pie).unwrap();
    assert_eq!(
        loaded.edges(),
        ["[unknown]+555500001005 -> [unknown]+555500001017 x1"]
    );
}

#[test]
fn entries_without_flags_that_are_cut_invent_no_branch() {
    let text = "0x401005/0x401017 0x40100c/0x401005 0x401017/0x40100a";
    for length in text.len() - 5..text.len() {
        let loaded = load_with(&text[..length], spin()).unwrap();
        assert_eq!(
            (loaded.edges(), loaded.warnings.len()),
            (trips(1)[..2].into(), 1),
            "cut at {length}"
        );
    }
    assert_eq!(load_with(text, spin()).unwrap().edges(), trips(1));
}

#[test]
fn a_damaged_mapping_and_a_second_form_are_reported() {
    let cut = format!("PERF_RECORD_MMAP2 1/1: [0x401000(0x1000) @\n {TRIP}\n");
    assert!(load(cut).unwrap().warnings[0].contains("line 1"));
    let mixed = format!(" {TRIP}\n.....  0: 0000000000401005 -> 0000000000401017\n");
    assert!(load(mixed).unwrap().warnings[0].contains("another form"));
}

/// A profile of 27 trips, with numbers that count from `base`.
fn unsymbolized(base: u64) -> String {
    let [call, dec, jnz, ret] =
        [0x401005, 0x40100a, 0x40100c, 0x401017].map(|address| address - base);
    format!(
        "2\n{call:x}-{call:x}:27\n{dec:x}-{jnz:x}:27\n3\n{call:x}->{ret:x}:27\n{jnz:x}->{call:x}:27\n{ret:x}->{dec:x}:27\n"
    )
}

#[test]
fn an_unsymbolized_profile_is_read_whatever_its_base() {
    let autofdo = unsymbolized(0x400000).replace("\n3\n", "\n1\n1017:5\n3\n");
    for text in [
        unsymbolized(0x401000),
        unsymbolized(0x400000),
        unsymbolized(0),
        autofdo,
    ] {
        for loaded in [
            load_with(&text, spin()).unwrap(),
            load(stored(&text)).unwrap(),
        ] {
            assert_eq!(loaded.edges(), trips(27), "{text}");
            assert_eq!(
                loaded.runs(),
                ["spin+1005..1005 x27", "spin+100a..100c x27"]
            );
            assert!(!loaded.profile.is_exact() && loaded.warnings.is_empty());
        }
    }
}

#[test]
fn contexts_add_up_and_their_runs_are_joined() {
    let text = "[_start]\n  1\n  a-a:20\n  1\n  5->17:27\n[_start:1 @ inlined]\n  1\n  c-c:20\n  1\n  c->5:27\n\
                [_start:2 @ step]\n  1\n  a-c:7\n  1\n  17->a:27\n[deadbeef:0x700100]\n  0\n  1\n  5->17:9\n";
    let loaded = load_with(text, spin()).unwrap();
    assert_eq!(
        (loaded.edges(), loaded.runs()),
        (trips(27).into(), vec!["spin+100a..100c x27".into()])
    );
    assert!(
        loaded.warnings[0].contains("1 row of test with another binary's build id"),
        "{:?}",
        loaded.warnings
    );
}

#[test]
fn an_unsymbolized_profile_that_is_cut_or_of_another_program_says_so() {
    let text = unsymbolized(0x401000);
    let cut = load_with(&text[..text.len() - 5], spin()).unwrap();
    assert!(
        cut.edges() == trips(27)[..2] && cut.warnings[0].contains("line 6"),
        "{:?}",
        cut.warnings
    );

    let other = Program::new("demo.c").build();
    assert!(
        load_with(&text, other)
            .unwrap_err()
            .cause()
            .contains("are not those of")
    );
    assert!(load(&text).unwrap().warnings[0].contains("--binary"));
}
