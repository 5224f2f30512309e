//! When the machine lets lbr down, there is one clear message, and what was captured is kept.

use crate::folder::taken;
use crate::recordings::{SOFTWARE, dispatch};

#[test]
fn a_full_disk_keeps_what_was_written_and_the_earlier_file() {
    let folder = dispatch();
    folder.tool(
        "echo earlier > s.lbr; seq 1 60000 | sed 's,.*,0x&1/0x&0/P/-/-/1 0x&2/0x&0/P/-/-/1,' > big.txt",
    );
    let ran = folder.shell("ulimit -f 300; $LBR show big.txt -o s.lbr");
    assert!(
        ran.status == 1
            && ran.stderr.matches("error").count() <= 2
            && ran.stderr.contains("is in s.lbr.partial"),
        "{ran:?}"
    );
    assert_eq!(folder.read("s.lbr"), "earlier\n");
    assert!(
        folder.report("s.lbr.partial --top 1")["samples"]
            .as_u64()
            .unwrap()
            > 1000
    );

    let ran = folder.shell(&format!(
        "$LBR report {SOFTWARE} -o - -o kept.json -- ./app 1 > /dev/full"
    ));
    assert!(
        ran.status == 125 && ran.stderr.contains("No space left"),
        "{ran:?}"
    );
    assert!(folder.read("kept.json").contains("twice"));
}

#[test]
fn a_closed_pipe_ends_quietly_and_costs_no_file() {
    let folder = dispatch();
    folder.lbr(&format!(
        "snap {SOFTWARE} --on twice --count 50 -o s.lbr -- ./app 9"
    ));
    for words in [
        "show s.lbr",
        "export s.lbr --to perfetto",
        "show s.lbr -o - -o all.json",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = crate::support::run(folder.command(words).stdout(writer));
        assert_eq!((ran.status, &*ran.stderr), (0, ""), "{words}");
    }
    assert_eq!(folder.read("all.json").lines().count(), 50);
}

#[test]
fn too_few_file_descriptors_give_one_error_or_the_whole_result() {
    let folder = dispatch();
    let mut statuses = Vec::new();
    for limit in 4..=16 {
        folder.tool("rm -f profile.lbr");
        let ran = folder.shell(&format!(
            "ulimit -n {limit}; exec $LBR record {SOFTWARE} -- ./app 1"
        ));
        if ran.status == 0 {
            assert_eq!(taken(&folder.report(""), "work", "twice"), 8);
        } else {
            assert!(
                ran.stderr.matches("lbr: error").count() == 1 && ran.stderr.contains("ulimit -n"),
                "{ran:?}"
            );
        }
        statuses.push(ran.status);
    }
    statuses.dedup();
    assert_eq!(statuses, [125, 0]);
}

#[test]
fn a_low_soft_limit_on_files_binds_the_command_and_not_lbr() {
    let folder = dispatch();
    let script = "ulimit -Sn; for i in $(seq 20); do (sleep 2; ./app 1 >/dev/null) & done; wait";
    let printed = folder.tool(&format!(
        "ulimit -Sn 16; $LBR record {SOFTWARE} -- sh -c '{script}'"
    ));
    assert_eq!(
        (
            &*printed,
            taken(&folder.report("--module app"), "work", "twice")
        ),
        ("16\n", 160)
    );
}

#[test]
fn a_binary_that_is_replaced_during_the_run_keeps_its_own_names() {
    let folder = dispatch();
    folder.tool("mv app original");
    let run = |command: &str| {
        let script = "./app 1 >/dev/null; rm app; cp /bin/true app";
        folder.tool(&format!(
            "rm -f app; cp original app; $LBR {command} {SOFTWARE} -- sh -c '{script}'"
        ))
    };
    for command in [
        "snap --on twice --last 1",
        "report --fn work",
        "annotate --fn work",
        "report -o - -o x.lbr --fn work",
    ] {
        let printed = run(command);
        assert!(
            printed.contains("work") && printed.contains("dispatch.c"),
            "{command}: {printed}"
        );
    }
    // Later, only the names that the recording holds are left.
    let ran = folder.lbr("report x.lbr --fn work");
    assert_eq!(
        ran.stderr
            .matches("was recorded, so it is not used")
            .count(),
        1,
        "{ran:?}"
    );
    assert!(!ran.stdout.contains("dispatch.c"), "{ran:?}");
    assert_eq!(taken(&folder.report("x.lbr"), "work", "twice"), 8);
}
