//! Help, completions and manual pages.

use std::process::Command;

use crate::support::{command, run};

#[test]
fn every_command_has_a_page_and_help_that_leads_with_examples() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(command(["man"]).arg(folder.path())).status, 0);
    let help = run(&mut command(["--help"])).stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = listed
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(names.contains(&"snap"), "{help}");
    for name in names {
        assert!(
            run(&mut command([name, "--help"]))
                .stdout
                .starts_with("Examples:\n"),
            "{name}"
        );
        let page = std::fs::read_to_string(folder.path().join(format!("lbr-{name}.1"))).unwrap();
        assert!(
            page.split_once(".SH EXAMPLES")
                .unwrap()
                .1
                .contains(&format!("lbr {name}")),
            "{name}"
        );
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = run(&mut command(["completions", "bash"])).stdout;
    let ask =
        "COMP_WORDS=(lbr snap --slo); COMP_CWORD=2; _lbr lbr --slo snap; echo ${COMPREPLY[@]}";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script + ask).unwrap();
    assert_eq!(
        run(Command::new("bash").arg(file.path())).stdout,
        "--slower-than\n"
    );
}

#[test]
fn a_command_without_its_dashes_gets_a_tip() {
    for (words, has_tip) in [
        ("record ./app", true),
        ("snap --on f ./app 1", true),
        ("record --app", false),
        ("doctor x", false),
    ] {
        let ran = run(&mut command(words.split(' ')));
        assert_eq!(
            (ran.status, ran.stderr.contains("put `--` before a command")),
            (2, has_tip),
            "{ran:?}"
        );
    }
}
