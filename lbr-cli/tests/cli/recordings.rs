//! `record`, `report`, `show` and `merge`, and what every command does with its outputs.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use lbr_testdata::Program;

use crate::folder::{Folder, taken};

pub const SOFTWARE: &str = "--engine software";

pub fn dispatch() -> Folder {
    Folder::with(&Program::new("dispatch.c").flags(["-static"]).build())
}

#[test]
fn a_recording_reports_the_programs_known_counts() {
    let folder = dispatch();
    assert_eq!(
        folder.lbr(&format!("record {SOFTWARE} -- ./app 10")).stdout,
        folder.tool("./app 10")
    );
    assert_eq!(
        folder
            .path("profile.lbr")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let report = folder.report("--fn work --fn twice");
    assert_eq!(
        (
            taken(&report, "work", "twice"),
            taken(&report, "work", "negate"),
            &report["exact"]
        ),
        (80, 40, &true.into())
    );

    let edges = report["edges"].as_array().unwrap();
    let test = edges
        .iter()
        .find(|edge| edge["kind"] == "cond" && edge["from"]["symbol"] == "twice")
        .unwrap();
    assert_eq!(
        (&test["executed"], &test["from"]["inlined"][0]["function"]),
        (&80.into(), &"mix".into())
    );
    assert!(test["mispredicts"].is_null() && test["cycles"].is_null());
    assert_eq!(
        (
            &report["functions"][1]["function"],
            &report["functions"][1]["calls"]
        ),
        (&"twice".into(), &80.into())
    );

    let text = folder.lbr("report --fn work").stdout;
    assert!(
        text.contains("Indirect branches")
            && text.contains("66.7%")
            && !text.contains("mispredicted"),
        "{text}"
    );
    assert_eq!(
        folder
            .lbr("report --format csv --top 2")
            .stdout
            .lines()
            .count(),
        3
    );
}

#[test]
fn an_exact_recording_does_not_grow_with_the_run() {
    let folder = dispatch();
    let [short, long] = [10, 1_000_000].map(|rounds| {
        folder.lbr(&format!("record {SOFTWARE} -- ./app {rounds}"));
        folder.path("profile.lbr").metadata().unwrap().len()
    });
    assert!(long < short * 11 / 10, "{short} and {long} bytes");
}

#[test]
fn merging_adds_runs_up_and_a_pid_picks_one_again() {
    let folder = dispatch();
    folder.tool(&format!(
        "$LBR record {SOFTWARE} -o - -- ./app 2 | $LBR merge - -o a.lbr"
    ));
    let pid = folder.tool(&format!(
        "$LBR record {SOFTWARE} -o b.lbr -- sh -c 'echo $$; exec ./app 3 > /dev/null'"
    ));
    folder.lbr("merge a.lbr b.lbr -o a.lbr");
    assert_eq!(taken(&folder.report("a.lbr"), "work", "negate"), 20);
    for filter in ["-p", "--tid"] {
        assert_eq!(
            taken(
                &folder.report(&format!("a.lbr --module app {filter} {pid}")),
                "work",
                "negate"
            ),
            12
        );
    }
    for (filter, hint) in [
        ("-p 1", pid.trim()),
        ("--fn wrok", "did you mean work"),
        ("--module gzip", "app"),
    ] {
        let ran = folder.try_lbr(&format!("report a.lbr {filter}"));
        assert!(ran.status == 1 && ran.stderr.contains(hint), "{ran:?}");
    }
}

#[test]
fn stored_snapshots_show_as_they_were_printed() {
    let folder = dispatch();
    folder.lbr(&format!(
        "snap {SOFTWARE} --on twice --return --stack --count 3 -o s.lbr -o s.json -- ./app 2"
    ));
    assert_eq!(
        folder.lbr("show s.lbr --format json").stdout,
        folder.read("s.json")
    );
    assert_eq!(
        folder
            .lbr("show s.lbr --top 2")
            .stdout
            .matches("twice, hit")
            .count(),
        2
    );
}

#[test]
fn a_filtered_recording_never_pretends_that_code_ran_straight() {
    let folder = dispatch();
    folder.lbr(&format!(
        "snap {SOFTWARE} --on negate --skip 5 --filter call -o s.lbr -- ./app 2"
    ));
    folder.lbr(&format!(
        "record {SOFTWARE} --filter call -o r.lbr -- ./app 2"
    ));
    for file in ["s.lbr", "r.lbr"] {
        let ran = folder.try_lbr(&format!("export {file} --to bolt"));
        assert!(
            ran.status == 1 && ran.stderr.contains("filtered"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_moved_binary_is_found_by_build_id_and_a_rebuilt_one_is_not_used() {
    let folder = dispatch();
    folder.tool(&format!(
        "ln -s app link && $LBR record {SOFTWARE} -- ./link 1 && mv app moved"
    ));
    assert_eq!(taken(&folder.report("--binary moved"), "work", "twice"), 8);

    let other = Program::new("dispatch.c").flags(["-static", "-O0"]).build();
    std::fs::copy(other, folder.path("app")).unwrap();
    let ran = folder.lbr("report --format json");
    for id in folder
        .tool("readelf -n app moved | sed -n 's/.*Build ID: //p'")
        .lines()
    {
        assert!(ran.stderr.contains(id), "{ran:?}");
    }
    let from = &ran.json_lines()[0]["edges"][0]["from"];
    assert!(
        from["address"].is_null() && from["line"].is_null() && from["file_offset"].is_string(),
        "{from}"
    );
}

#[test]
fn failures_have_their_own_statuses_and_cost_no_earlier_file() {
    let folder = dispatch();
    folder.tool("echo earlier > profile.lbr; echo earlier > out.txt");
    let cases = [
        ("record -- ./missing", 125, "missing"),
        (
            "record -o no/such/folder.lbr -- touch ran",
            125,
            "no/such/folder.lbr",
        ),
        ("report -o out.xyz -- touch ran", 2, ".csv"),
        ("report out.txt -o out.txt", 2, "would replace"),
        ("record", 2, "nothing to trace"),
        ("report missing.lbr -o out.txt", 1, "missing.lbr"),
        ("report app -o out.txt", 1, "not a recording"),
        ("report out.txt --duration 1s", 2, "--duration"),
        ("merge out.txt -o profile.lbr", 1, "no branches"),
        ("export profile.lbr --to bolt -o out.txt", 1, "no branches"),
    ];
    for (words, status, cause) in cases {
        let ran = folder.try_lbr(words);
        assert!(
            ran.status == status && ran.stderr.contains(cause),
            "{words}: {ran:?}"
        );
    }
    assert_eq!(folder.names(), ["app", "out.txt", "profile.lbr"]);
    assert_eq!(
        [folder.read("out.txt"), folder.read("profile.lbr")],
        ["earlier\n"; 2]
    );
    assert_eq!(
        folder
            .shell(&format!("$LBR record {SOFTWARE} -- sh -c 'exit 7'"))
            .status,
        7
    );
}

#[test]
fn a_signal_to_lbr_alone_keeps_the_recording_and_reaches_the_command() {
    let folder = dispatch();
    for (name, number) in [("TERM", 15), ("HUP", 1)] {
        let mut command = folder.command(&format!("record {SOFTWARE} -- sh -c"));
        command
            .arg("./app 1; exec sleep 60")
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut lbr = crate::support::heeding_signals(&mut command)
            .spawn()
            .unwrap();
        BufReader::new(lbr.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        folder.tool(&format!("kill -{name} {}", lbr.id()));
        assert_eq!(lbr.wait().unwrap().code(), Some(128 + number));
        assert_eq!(taken(&folder.report("--module app"), "work", "twice"), 8);
    }
}

#[test]
#[ignore = "needs the VM and perf"]
fn recordings_by_real_perf_agree_with_perf_script() {
    let folder = Folder::with(&Program::new("dispatch.c").build());
    let record = "perf record -q -c 3001 -e cycles:u";
    let script = format!(
        "{record} -b -o plain.data ./app 1000 && {record} -e branches:u -g -j any,u,save_type -z -o rich.data ./app 1000 \
         && {record} -b -o - sh -c './app 1000 >&2' > pipe.data && {record} --call-graph lbr -o calls.data ./app 1000 && chmod a+r *.data"
    );
    std::fs::write(folder.path("guest.sh"), script).unwrap();
    folder.tool(&format!(
        "{}/scripts/vm/lbr-vm --append no_timer_check -- sh guest.sh",
        lbr_testdata::repository().display()
    ));

    for file in ["plain.data", "rich.data", "pipe.data"] {
        let report = folder.report(file);
        let print = |fields: &str| {
            folder.tool(&format!(
                "perf script -f -i {file} --show-mmap-events -F {fields} | tee text"
            ))
        };
        let (text, mut pairs) = (print("event,brstack"), std::collections::HashMap::new());
        for entry in text
            .split_whitespace()
            .filter(|word| word.starts_with("0x") && !word.starts_with("0x0/"))
        {
            *pairs
                .entry(entry.split('/').take(2).collect::<Vec<_>>())
                .or_insert(0) += 1;
        }
        assert_eq!(
            report["edges"][0]["count"],
            pairs.into_values().max().unwrap_or(0),
            "{file}"
        );
        for (event, samples) in report["events"].as_object().unwrap() {
            assert_eq!(
                samples,
                text.matches(&format!("{event}:")).count(),
                "{file}"
            );
        }
        for fields in [
            "+brstack",
            "ip,brstack",
            "ip,dso,brstackoff",
            "comm,pid,ip,sym,dso,brstacksym",
        ] {
            print(fields);
            let from_text = folder.report("text");
            assert_eq!(from_text["entries"], report["entries"], "{file} {fields}");
            assert_eq!(
                taken(&from_text, "twice", "work"),
                taken(&report, "twice", "work"),
                "{file} {fields}"
            );
        }
    }
    assert!(
        folder
            .try_lbr("report calls.data")
            .stderr
            .contains("call stacks")
    );
    assert!(
        folder
            .lbr("export calls.data --to folded")
            .stdout
            .contains("main;work;twice")
    );
}
