//! Public recordings from real hardware, against what perf reads in them.

use std::collections::HashMap;

use lbr_core::format::Input;
use lbr_core::model::Branch;

use super::{Loaded, load_input};

fn open(name: &str) -> Input<'static> {
    Input::open(lbr_testdata::shared("recordings").join(name)).unwrap()
}

/// Samples, entries, mispredicts, cycles, and the count of the commonest pair, all before cleaning.
fn totals(loaded: &Loaded) -> [u64; 5] {
    let all = loaded.samples.iter().flat_map(|sample| {
        sample
            .branches
            .iter()
            .chain(sample.removed.iter().map(|entry| &entry.branch))
    });
    let all: Vec<&Branch> = all.collect();
    let mut pairs = HashMap::new();
    for branch in all
        .iter()
        .filter(|branch| branch.from.runtime.is_none_or(|from| from.0 != 0))
    {
        *pairs
            .entry((u64::from(branch.from), u64::from(branch.to)))
            .or_insert(0) += 1;
    }
    let mispredicts = all
        .iter()
        .filter(|branch| branch.mispredicted == Some(true))
        .count() as u64;
    let cycles = all
        .iter()
        .filter_map(|branch| branch.cycles)
        .map(u64::from)
        .sum();
    [
        loaded.profile.samples(),
        loaded.profile.entries(),
        mispredicts,
        cycles,
        pairs.into_values().max().unwrap(),
    ]
}

#[test]
#[ignore = "needs ../shared"]
fn every_recording_has_its_known_totals() {
    let table = std::fs::read_to_string(lbr_testdata::shared("recordings/expected.tsv")).unwrap();
    assert!(table.lines().count() > 19);
    for row in table
        .lines()
        .skip(1)
        .map(|row| row.split('\t').collect::<Vec<_>>())
    {
        let loaded = load_input(open(row[0])).unwrap();
        let mut expected = [1, 2, 5, 6, 9].map(|column| row[column].parse::<u64>().unwrap());
        let found = totals(&loaded);
        // The entry after a gap loses its cycles, which count from a branch that is not shown.
        if loaded
            .samples
            .iter()
            .flat_map(|sample| &sample.branches)
            .any(|branch| branch.gap_before)
        {
            assert!(
                found[3] <= expected[3] && found[3] >= expected[3] * 9 / 10,
                "{}: {found:?}",
                row[0]
            );
            expected[3] = found[3];
        }
        assert_eq!(found, expected, "{}", row[0]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn each_conversion_gives_its_originals_totals() {
    let originals = [
        (
            "hierarchical",
            "autofdo/hierarchical_discriminator_test.x86_64.perf.data",
        ),
        ("zen4", "perf_data_converter/perf.data.branch_stack_spec"),
        ("branch-4.14", "perf_data_converter/perf.data.branch-4.14"),
    ];
    for file in std::fs::read_dir(lbr_testdata::shared("recordings/derived")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let (_, original) = originals
            .iter()
            .find(|(start, _)| name.starts_with(start))
            .unwrap();
        let [derived, original] =
            [&format!("derived/{name}"), *original].map(|name| load_input(open(name)).unwrap());
        assert_eq!(
            (totals(&derived), derived.warnings),
            (totals(&original), vec![]),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn three_processes_add_up() {
    let edges = load_input(open("autofdo/propeller_sample.perfdata"))
        .unwrap()
        .edges();
    assert!(
        edges.contains(&"propeller_sample.bin+1220 -> propeller_sample.bin+1190 x23039".into())
    );
}

#[test]
#[ignore = "needs ../shared"]
fn compressed_files_without_branch_stacks_say_so_and_still_give_their_samples() {
    for name in [
        "fibo.compressed2.pipe",
        "sleep.compressed",
        "sleep.compressed.pipe",
        "sleep.compressed2",
    ] {
        let name = format!("linux-perf-data/{name}.data");
        assert!(
            load_input(open(&name))
                .unwrap_err()
                .cause()
                .ends_with("holds no branch stacks")
        );
        assert!(
            !load_input(open(&name).with_call_stacks())
                .unwrap()
                .samples
                .is_empty(),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared and perf"]
fn perfs_dump_gives_what_its_file_does() {
    let names = [
        "autofdo/perf-kernel.data",
        "autofdo/propeller_sample.perfdata",
        "perf_data_converter/perf.data.branch-3.8",
        "perf_data_converter/perf.data.branch_stack_hw_index",
        "perf_data_converter/perf.data.branch_stack_spec",
    ];
    for name in names {
        let original = load_input(open(name)).unwrap();
        for words in ["report -D", "script -D -F +brstack --show-mmap-events"] {
            let mut perf = std::process::Command::new("perf");
            perf.args(words.split(' '))
                .args(["-f", "-i"])
                .arg(lbr_testdata::shared("recordings").join(name));
            let dump = super::load(perf.output().unwrap().stdout).unwrap();
            assert_eq!(dump.edges(), original.edges(), "{words} {name}");
            assert_eq!(
                (totals(&dump), dump.warnings),
                (totals(&original), vec![]),
                "{words} {name}"
            );
        }
    }
}
