//! Building `chaos.c`, and running it without lbr.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::Duration;

use lbr_testdata::{Program, repository};

use crate::keeper::Family;
use crate::procfs::holds_within;

const HEADERS: [&str; 4] = ["basics.h", "family.h", "signals.h", "tracing.h"];

pub fn build() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let plugin = Program::new("engine/plugin.c")
            .flags(["-shared", "-fPIC", "-DVALUE=7"])
            .build();
        // A program is built anew when its flags change, but not when its headers do.
        let mut headers = DefaultHasher::new();
        for name in HEADERS {
            fs::read(
                repository()
                    .join("testdata/programs/engine/chaos")
                    .join(name),
            )
            .unwrap()
            .hash(&mut headers);
        }
        let flags = [
            format!("-DPLUGIN={plugin:?}"),
            format!("-DHEADERS={}", headers.finish()),
        ];
        Program::new("engine/chaos.c").flags(flags).build()
    })
}

/// The program's command line.
pub fn words(seed: u64, is_restless: bool, is_sampled: bool) -> Vec<String> {
    vec![
        build().display().to_string(),
        seed.to_string(),
        if is_restless { "restless" } else { "idle" }.into(),
        if is_sampled { "sampled" } else { "followed" }.into(),
    ]
}

/// Lets the program past one of the two places where it waits.
pub fn nudge(family: &mut Family) {
    // If it has died, its output and status will show that.
    let _ = family.stdin().as_mut().unwrap().write_all(b"x");
}

#[derive(Debug, PartialEq)]
pub struct Native {
    pub stdout: String,
    pub status: ExitStatus,
}

pub fn run_natively(words: &[String], patience: Duration) -> Result<Native, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut family = Family::start(folder.path(), "native", words);
    holds_within(patience, || !family.stdout().is_empty());
    nudge(&mut family);
    nudge(&mut family);
    let has_ended = holds_within(patience, || family.head_ending().is_some()) && {
        *family.stdin() = None;
        holds_within(patience, || family.is_gone())
    };

    let stdout = family.stdout();
    if !has_ended || stdout.contains("FAILED") || !stdout.contains("done\n") {
        return Err(format!(
            "it fails without lbr\n{}\n{}",
            words.join(" "),
            family.describe()
        ));
    }
    Ok(Native {
        stdout,
        status: family.head_ending().unwrap(),
    })
}
