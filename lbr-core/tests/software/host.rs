//! A capture leaves the process that runs it as it was, and the target survives that process's
//! mistakes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lbr_core::engine;
use lbr_core::engine::{Request, Target};
use lbr_core::model::{Engine, Event, Modules};

use crate::support::{record, trace};

fn request(script: &str) -> Request {
    let mut request = Request::new(
        Target::Command(["sh", "-c", script].map(Into::into).into()),
        record(false),
    );
    request.engine = Some(Engine::Software);
    request
}

#[test]
fn a_request_with_a_duration_can_be_run_twice() {
    let mut request = request("exec sleep 1000");
    request.duration = Some(Duration::from_secs(2));
    for _ in 0..2 {
        assert!(!trace(&request, &[], None).events.counts.is_empty());
    }
    assert!(!request.stop.is_requested());
}

#[test]
fn the_target_runs_on_when_the_sink_panics() {
    let folder = tempfile::tempdir().unwrap();
    let done = folder.path().join("done");
    let request = request(&format!("/bin/true; sleep 0.1; echo > {}", done.display()));
    let capture = || {
        engine::run(&request, None, &Modules::default(), &mut |_: Event<'_>| {
            panic!("a bug")
        })
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(capture)).is_err());
    for _ in 0..6000 {
        if done.exists() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("the target never finished");
}

/// Other tests' captures borrow the handler too, so this one has a process to itself.
#[test]
fn the_sigurg_handler_keeps_its_signals_and_is_given_back() {
    const ALONE: &str = "LBR_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut this_test = Command::new(std::env::current_exe().unwrap());
        let output = this_test
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(ALONE, "1")
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
            "{output:?}"
        );
        return;
    }

    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: i32) {
        WAS_CALLED.store(true, Ordering::Relaxed);
    }
    let handler = handler as extern "C" fn(i32) as usize;
    // SAFETY: the handler only stores to an atomic.
    let install = || unsafe { libc::signal(libc::SIGURG, handler) };
    install();
    trace(&request("sleep 0.2"), &[], None);
    assert!(
        !WAS_CALLED.load(Ordering::Relaxed),
        "it got one of lbr's own signals"
    );
    trace(&request("kill -URG $PPID; sleep 0.2"), &[], None);
    assert!(WAS_CALLED.load(Ordering::Relaxed));
    assert_eq!(install(), handler);
}
