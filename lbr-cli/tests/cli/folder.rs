//! A scratch folder in which to run `lbr` and the tools that read its files.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Ran, command, run};

pub struct Folder(tempfile::TempDir);

impl Folder {
    /// Holds a copy of `program`, named `app`.
    pub fn with(program: &Path) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        // A copy made by this process could still be open for writing in another test's child.
        folder.tool(&format!("cp {} app", program.display()));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// `lbr` with these words as its arguments, not yet started.
    pub fn command(&self, words: &str) -> Command {
        let mut command = command(words.split_whitespace());
        command.current_dir(self.0.path());
        command
    }

    pub fn try_lbr(&self, words: &str) -> Ran {
        run(&mut self.command(words))
    }

    pub fn lbr(&self, words: &str) -> Ran {
        let ran = self.try_lbr(words);
        assert_eq!(ran.status, 0, "lbr {words}: {ran:?}");
        ran
    }

    pub fn report(&self, words: &str) -> Value {
        self.lbr(&format!("report --format json {words}"))
            .json_lines()
            .remove(0)
    }

    /// Runs a shell script, in which `$LBR` is lbr and LLVM's tools have their plain names.
    pub fn shell(&self, script: &str) -> Ran {
        let path = format!("/usr/lib/llvm-19/bin:{}", std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .current_dir(self.0.path())
            .env_remove("DEBUGINFOD_URLS")
            .env("PATH", path);
        run(shell
            .env("LBR", env!("CARGO_BIN_EXE_lbr"))
            .env("PERF_BUILDID_DIR", self.path(".debug")))
    }

    /// The standard output of a script that must succeed.
    pub fn tool(&self, script: &str) -> String {
        let ran = self.shell(script);
        assert_eq!(ran.status, 0, "{script}: {ran:?}");
        ran.stdout
    }
}

/// The total count of a report's edges from one function to another.
pub fn taken(report: &Value, from: &str, to: &str) -> u64 {
    let edges = report["edges"].as_array().unwrap().iter();
    let edges = edges.filter(|edge| edge["from"]["symbol"] == from && edge["to"]["symbol"] == to);
    edges.map(|edge| edge["count"].as_u64().unwrap()).sum()
}
