//! The chaos test with the hardware engine: this very test program runs it inside the guest.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use lbr_testdata::repository;

use super::guest::{Guest, lbr_for_guests};

const TEST: &str = "chaos::every_run_ends_as_it_does_natively";
const SECONDS_FOR_A_STEP: &str = "300";
const SECONDS_FOR_ALL: &str = "14400";

/// One boot, and no second chance. The variables of the chaos test reach the guest.
pub fn run_on(guest: Guest) {
    // Compiling is far quicker out here.
    crate::chaos::build_program();
    LazyLock::force(&crate::keeper::KEEPER);

    // The build folder's files may be replaced while the guest runs.
    let folder = tempfile::Builder::new()
        .prefix("lbr-vm-chaos")
        .tempdir()
        .unwrap();
    let lbr = env::var("LBR_CHAOS_BINARY").unwrap_or_else(|_| lbr_for_guests());
    fs::copy(lbr, folder.path().join("lbr")).unwrap();
    fs::copy(env::current_exe().unwrap(), folder.path().join("tests")).unwrap();

    let mut vm = Command::new(repository().join("scripts/vm/lbr-vm"));
    vm.args([
        "--cpu",
        guest.cpu,
        "--kernel",
        guest.kernel,
        "--timeout",
        SECONDS_FOR_ALL,
    ]);
    vm.args(["--", "env", "TMPDIR=/dev/shm", "./tests", "--exact", TEST])
        .current_dir(&folder);
    vm.env("LBR_CHAOS_ENGINE", "hardware")
        .env("LBR_CHAOS_BINARY", folder.path().join("lbr"));
    for (name, default) in [
        ("LBR_CHAOS_SECONDS", SECONDS_FOR_A_STEP),
        ("LBR_CHAOS_JOBS", "1"),
    ] {
        if env::var_os(name).is_none() {
            vm.env(name, default);
        }
    }

    let ran = crate::support::run(&mut vm);
    assert!(
        ran.status == 0 && ran.stdout.contains(" 1 passed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
}
