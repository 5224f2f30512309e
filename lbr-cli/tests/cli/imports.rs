//! Other tools' text, through every command, and the binary that `--binary` gives it.

use lbr_testdata::Program;

use crate::folder::{Folder, taken};

const MMAP: &str =
    "PERF_RECORD_MMAP2 9/9: [0x401000(0x1000) @ 0x1000 08:01 1 0]: r-xp /opt/service/worker\n";
/// Three trips round the loop of `spin.s`.
const TRIPS: &str = "0x401005/0x401017/P/-/-/1 0x40100c/0x401005/P/-/-/1 0x401017/0x40100a/P/-/-/4 \
                     0x401005/0x401017/P/-/-/1 0x40100c/0x401005/P/-/-/1 0x401017/0x40100a/P/-/-/4 \
                     0x401005/0x401017/P/-/-/1 0x40100c/0x401005/P/-/-/1 0x401017/0x40100a/P/-/-/4";

fn spin() -> Folder {
    Folder::with(
        &Program::new("spin.s")
            .flags(["-nostdlib", "-static", "-Wl,-Ttext=0x401000,--build-id"])
            .build(),
    )
}

fn write(folder: &Folder, name: &str, text: &str) {
    std::fs::write(folder.path(name), text).unwrap();
}

#[test]
fn binary_stands_for_the_only_program_in_every_form() {
    let folder = spin();
    let dump = lbr_testdata::repository().join("testdata/recordings/perf-6.1-dump.txt");
    let forms = [
        (format!("{MMAP}{TRIPS}\n"), 3),
        (
            "0x401005(/opt/worker)/0x401017(/opt/worker)/P/-/-/1\n".into(),
            1,
        ),
        (
            "0x1005(/opt/worker)/0x1017(/opt/worker)/P/-/-/1\n".into(),
            1,
        ),
        (std::fs::read_to_string(dump).unwrap(), 5),
    ];
    for (text, calls) in forms {
        write(&folder, "in.txt", &text);
        folder.lbr("merge in.txt -o in.lbr");
        assert_eq!(
            taken(&folder.report("in.txt --binary app"), "_start", "step"),
            calls,
            "{text}"
        );
        assert_eq!(
            folder.lbr("report in.txt --binary app").stderr,
            "",
            "{text}"
        );
        if text.contains("MMAP") {
            assert_eq!(
                taken(&folder.report("in.lbr --binary app"), "_start", "step"),
                calls,
                "{text}"
            );
        }
    }
}

#[test]
fn a_library_or_a_second_program_is_not_taken_for_it() {
    let folder = spin();
    write(&folder, "in.txt", &format!("{MMAP}{TRIPS}\n"));
    let library = Program::new("demo.c").flags(["-shared", "-fPIC"]).build();
    let other = Program::new("demo.c").flags(["-no-pie"]).build();
    folder.tool(&format!(
        "cp app worker; cp {} plugin; cp {} other",
        library.display(),
        other.display()
    ));

    for (binaries, unused) in [
        ("plugin --binary app", "plugin"),
        ("other --binary worker", "other"),
    ] {
        let ran = folder.lbr(&format!("report in.txt --format json --binary {binaries}"));
        assert_eq!(
            taken(&ran.json_lines()[0], "_start", "step"),
            3,
            "{binaries}"
        );
        assert!(
            ran.stderr.contains(&format!("{unused} matches nothing")),
            "{ran:?}"
        );
    }
}

#[test]
fn every_command_gives_for_a_count_what_it_gives_for_copies() {
    let folder = spin();
    let sample = format!("\t          401017\n\t          40100a\n {TRIPS}\n");
    write(&folder, "counted.txt", &format!("{MMAP}40\n{sample}"));
    write(
        &folder,
        "copies.txt",
        &format!("{MMAP}{}", sample.repeat(40)),
    );
    write(
        &folder,
        "huge.txt",
        &format!("{MMAP}1000000000000000\n{sample}"),
    );
    let commands = [
        "report",
        "loops",
        "loops --format json",
        "annotate --fn _start",
        "cfg --fn _start --format json",
        "export --to bolt -o -",
        "export --to folded -o -",
        "export --to callgrind -o -",
    ];
    for command in commands {
        let [counted, copies, _] = ["counted", "copies", "huge"].map(|name| {
            folder
                .lbr(&format!("{command} {name}.txt --binary app"))
                .stdout
        });
        assert_eq!(counted, copies, "{command}");
    }

    for format in ["perf-script", "perf-data"] {
        folder.lbr(&format!(
            "export counted.txt --binary app --to {format} -o exported"
        ));
        assert_eq!(
            taken(&folder.report("exported --binary app"), "_start", "step"),
            120,
            "{format}"
        );
    }
    assert!(
        folder
            .try_lbr("export huge.txt --to perf-data -o x")
            .stderr
            .contains("--to perf-script")
    );
    folder.lbr("view huge.txt --binary app -o huge.html");
    folder.lbr("diff huge.txt counted.txt --binary app");
    assert!(folder.lbr("show counted.txt").stdout.contains("x40"));
    assert_eq!(
        folder.lbr("show counted.txt --format json").json_lines()[0]["times"],
        40
    );
}

#[test]
#[ignore = "needs llvm-profgen"]
fn counts_and_unsymbolized_profiles_agree_with_llvm_profgen() {
    let folder = spin();
    write(
        &folder,
        "counted.txt",
        &format!("10\n 401017 {TRIPS}\n 401017 {TRIPS}\n7\n 401017 {TRIPS}\n"),
    );
    let ours = folder
        .lbr("export counted.txt --binary app --to llvm-profgen -o -")
        .stdout;
    assert!(ours.contains("5->17:54"), "{ours}");

    let profgen = "llvm-profgen --binary=app --perfscript=counted.txt --skip-symbolization --output=theirs.txt";
    folder.tool(profgen);
    assert_eq!(folder.read("theirs.txt"), ours);
    for option in ["", "--use-offset=0", "--use-first-loadable-segment-as-base"] {
        folder.tool(&format!("{profgen} {option}"));
        assert_eq!(
            folder
                .lbr("export theirs.txt --binary app --to llvm-profgen -o -")
                .stdout,
            ours,
            "{option}"
        );
    }
}
