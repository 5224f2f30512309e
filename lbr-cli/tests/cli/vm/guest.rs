//! Running shell scripts in one boot of `scripts/vm`, and checking what they left.

use std::fs;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use lbr_testdata::{Program, repository};
use serde_json::Value;

use crate::support;

const LBR: &str = env!("CARGO_BIN_EXE_lbr");

#[derive(Debug, Clone, Copy)]
pub struct Guest {
    pub cpu: &'static str,
    pub kernel: &'static str,
}

/// A script, which runs as root in a folder of its own, and a check that runs on this machine
/// afterwards.
///
/// The script has `lbr`, `$HISTORY`, `$HISTORY_CET`, `$CALLS`, `$PLUGIN`, `$REENTRY` and
/// `$GOROUTINES`, and `await FILE` waits for content. `tracer_of PID` prints the id of the tracer
/// that an lbr has forked.
pub struct Case {
    pub name: String,
    script: String,
    check: Box<dyn Fn(&Ran)>,
}

pub struct Ran {
    folder: PathBuf,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn history(flags: &[&str]) -> PathBuf {
    Program::new("vm/history.c")
        .flags(["-fcf-protection=none"])
        .flags(flags)
        .build()
}

pub fn case(name: &str, script: impl Into<String>, check: impl Fn(&Ran) + 'static) -> Case {
    Case {
        name: name.into(),
        script: script.into(),
        check: Box::new(check),
    }
}

/// A case that checks the snapshots of one command. Names are looked up outside, where that is much
/// quicker.
pub fn snap(name: &str, arguments: &str, check: impl Fn(&[Value], &Ran) + 'static) -> Case {
    case(
        name,
        format!("lbr snap --engine hardware -o out.lbr {arguments}"),
        move |ran| check(&ran.snapshots("out.lbr"), ran),
    )
}

impl Guest {
    pub const fn on_linux_6_1(self) -> Self {
        Self {
            kernel: "6.1",
            ..self
        }
    }

    pub fn depth(self) -> usize {
        if matches!(self.cpu, "haswell" | "zen4") {
            16
        } else {
            32
        }
    }

    pub fn is_intel(self) -> bool {
        self.cpu != "zen4"
    }

    pub fn run(self, mut cases: Vec<Case>) {
        if let Ok(wanted) = std::env::var("LBR_VM_CASES") {
            cases.retain(|case| wanted.split(',').any(|word| case.name.contains(word)));
        }
        // A timer interrupt at the wrong moment takes slots or wipes the LBR, as on silicon, so a
        // case gets three boots.
        for _ in 0..3 {
            let failed = self.boot(&cases);
            cases.retain(|case| failed.contains(&case.name));
            if cases.is_empty() {
                return;
            }
        }
        panic!(
            "{self:?}: {:?} failed three times",
            Vec::from_iter(cases.iter().map(|case| &case.name))
        );
    }

    /// Returns the names of the cases that failed.
    fn boot(self, cases: &[Case]) -> Vec<String> {
        let root = tempfile::Builder::new()
            .prefix("lbr-vm-test")
            .tempdir()
            .unwrap();
        let mut script = String::from("chmod a+rx .\nexport TMPDIR=/dev/shm\n");
        for (number, case) in cases.iter().enumerate() {
            let folder = root.path().join(number.to_string());
            fs::create_dir(&folder).unwrap();
            let prelude = "await() { until [ -s \"$1\" ]; do sleep 0.2; done; }
                tracer_of() { grep -ls \"^PPid:.$1$\" /proc/[0-9]*/status | cut -d/ -f3 | grep .; }";
            fs::write(
                folder.join("script"),
                format!("{prelude}\n{}\n", case.script),
            )
            .unwrap();
            script += &format!(
                "(cd {number}; timeout 1500 bash script >stdout 2>stderr; echo $? >status; echo \"$(cut -d' ' -f1 /proc/uptime) s: {}\")\n",
                case.name
            );
        }
        fs::write(root.path().join("all"), script).unwrap();
        let mut vm = Command::new(repository().join("scripts/vm/lbr-vm"));
        vm.args([
            "--cpu",
            self.cpu,
            "--kernel",
            self.kernel,
            "--timeout",
            "1800",
            "--",
            "sh",
            "all",
        ])
        .current_dir(&root);
        // The build folder may be closed to other users, and its files replaced while the guest
        // runs.
        fs::copy(LBR, root.path().join("lbr")).unwrap();
        vm.env(
            "PATH",
            format!(
                "{}:{}",
                root.path().display(),
                std::env::var("PATH").unwrap()
            ),
        );
        vm.env("HISTORY", history(&[]))
            .env("HISTORY_CET", history(&["-fcf-protection=full"]));
        vm.env("CALLS", Program::new("vm/calls.cpp").flags(["-O2"]).build());
        vm.env(
            "PLUGIN",
            Program::new("vm/plugin.c")
                .flags(["-shared", "-fPIC"])
                .build(),
        );
        vm.env("REENTRY", crate::one_hit::reentry())
            .env("GOROUTINES", crate::one_hit::goroutines());
        let output = {
            // Guests that share the host's CPUs see more interrupts, each of which takes a slot of
            // the LBR.
            static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
            let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
            vm.output().unwrap()
        };
        print!("{}", String::from_utf8_lossy(&output.stdout));
        assert!(
            output.status.success(),
            "{self:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );

        let fails = |(number, case): &(usize, &Case)| {
            let folder = root.path().join(number.to_string());
            let read =
                |name| String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap()).into_owned();
            let ran = Ran {
                status: read("status").trim().parse().unwrap(),
                stdout: read("stdout"),
                stderr: read("stderr"),
                folder,
            };
            let failed = catch_unwind(AssertUnwindSafe(|| (case.check)(&ran))).is_err();
            if failed {
                println!(
                    "^ {} exited with {} in {}, saying:\n{}",
                    case.name,
                    ran.status,
                    ran.folder.display(),
                    ran.stderr
                );
            }
            failed
        };
        let failed: Vec<_> = cases
            .iter()
            .enumerate()
            .filter(fails)
            .map(|(_, case)| case.name.clone())
            .collect();
        if !failed.is_empty() {
            // Past the test harness, so that it shows even if another boot passes.
            let text = format!(
                "{self:?}: {failed:?} failed; their files are in {}",
                root.keep().display()
            );
            std::io::stderr()
                .write_all(format!("{text}\n").as_bytes())
                .unwrap();
        }
        failed
    }
}

impl Ran {
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    /// Runs lbr on this machine, in the case's folder, and reads its JSON lines.
    pub fn lbr(&self, command: &str, arguments: &[&str]) -> Vec<Value> {
        let ran = support::run(
            support::command([command, "--format", "json"])
                .args(arguments)
                .current_dir(&self.folder),
        );
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.json_lines()
    }

    pub fn snapshots(&self, file: &str) -> Vec<Value> {
        self.lbr("show", &[file])
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        assert!(self.stderr.contains(text), "no `{text}`");
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is no array"))
}

/// The text at a JSON pointer in each of `values`, where `null` is empty.
pub fn column<'a>(values: &'a [Value], pointer: &str) -> Vec<&'a str> {
    values
        .iter()
        .map(|value| {
            value
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        })
        .collect()
}

/// The kind of the newest branch, and the functions at its ends.
pub fn newest(snapshot: &Value) -> [&str; 3] {
    let branch = items(&snapshot["branches"]).last().unwrap_or(&Value::Null);
    [
        &branch["kind"],
        &branch["from"]["symbol"],
        &branch["to"]["symbol"],
    ]
    .map(|text| text.as_str().unwrap_or_default())
}
