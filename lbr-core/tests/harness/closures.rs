//! What a closure may do, and that only its own branches are kept.

use std::hint::black_box;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};

use lbr_core::{ErrorKind, Recorder, capture};

use crate::routines::{assert_counted_down, count_down, uses_gs};

#[test]
fn an_empty_closure_gives_an_empty_trace() {
    fn nothing() {}
    let reusable = || ();
    let traces =
        [capture(|| ()), capture(reusable), capture(nothing)].map(|captured| captured.unwrap().1);
    assert!(
        traces
            .iter()
            .all(|trace| trace.branches().is_empty() && !trace.is_truncated()),
        "{traces:?}"
    );
    assert_eq!(
        Recorder::new()
            .unwrap()
            .profile(|| ())
            .unwrap()
            .1
            .taken_branches(),
        0
    );
}

#[test]
fn an_assembly_routine_gives_its_known_branches_at_every_depth() {
    for depth in [1, 8, 32, 47, 48, 1000, 65536] {
        let mut recorder = Recorder::builder().depth(depth).build().unwrap();
        for n in [1, 2, 7, 30, 31, 32, 46, 47, 60, 999, 1000, 300_000] {
            let (sum, trace) = recorder.capture(|| count_down(n as u64)).unwrap();
            assert_eq!(sum as usize, n * (n + 1) / 2);
            assert_counted_down(&trace, n, depth);
        }
    }
    assert_eq!(
        Recorder::builder().depth(0).build().unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[test]
fn a_closure_may_lock_print_and_start_threads_and_processes() {
    let total = Arc::new(Mutex::new(0));
    let mut recorder = Recorder::new().unwrap();
    let (output, profile) = recorder
        .profile(|| {
            let add = || {
                let total = total.clone();
                std::thread::spawn(move || {
                    *total.lock().unwrap() += count_down(100) + capture(|| 1).unwrap().0
                })
            };
            [add(), add()]
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
            println!("{}", total.lock().unwrap());
            std::process::Command::new("echo")
                .arg("child")
                .output()
                .unwrap()
                .stdout
        })
        .unwrap();
    assert_eq!(
        (&output[..], *total.lock().unwrap()),
        (&b"child\n"[..], 2 * 5051)
    );
    assert_eq!(
        profile.calls_to("count_down"),
        0,
        "other threads are not traced"
    );
}

#[test]
fn a_panic_propagates_and_leaves_the_thread_usable() {
    let payload = catch_unwind(|| capture(|| panic!("{}", black_box("inside")))).unwrap_err();
    assert_eq!(payload.downcast_ref::<String>().unwrap(), "inside");
    assert_counted_down(&capture(|| count_down(3)).unwrap().1, 3, 32);
}

#[test]
fn a_nested_capture_is_an_error_of_the_inner_one() {
    let (inner, _) = capture(|| capture(|| 1).map(drop)).unwrap();
    assert!(
        inner
            .unwrap_err()
            .cause()
            .contains("already inside a capture")
    );
}

#[test]
fn what_the_engine_cannot_follow_still_runs_and_is_an_error() {
    let mut result = 0;
    let error = capture(|| result = uses_gs()).unwrap_err();
    assert_eq!((result, error.kind()), (7, ErrorKind::Unsupported));
    assert!(error.cause().contains("gs register"), "{error}");
    assert_counted_down(&capture(|| count_down(3)).unwrap().1, 3, 32);
}

#[test]
fn code_that_was_replaced_between_captures_is_translated_afresh() {
    for value in [1, 2, 1] {
        let library = lbr_testdata::Program::new("engine/plugin.c")
            .flags(["-shared", "-fPIC", &format!("-DVALUE={value}")])
            .build();
        let path = std::ffi::CString::new(library.to_str().unwrap()).unwrap();
        // SAFETY: the library has this function, and is closed after its last call.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            let function: extern "C" fn() -> i32 =
                std::mem::transmute(libc::dlsym(handle, c"plugin".as_ptr()));
            let (found, trace) = capture(|| function()).unwrap();
            assert_eq!(found, value);
            assert_eq!(
                trace.symbols().locate(trace.branches()[0].to).module.path,
                library
            );
            libc::dlclose(handle);
        }
    }
}

fn resident_pages() -> u64 {
    std::fs::read_to_string("/proc/self/statm")
        .unwrap()
        .split(' ')
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn many_threads_capture_at_once_in_flat_memory() {
    const NAME: &str = "closures::many_threads_capture_at_once_in_flat_memory";
    // Memory is measured for the whole process, so the test runs alone in a copy of this one.
    if std::env::var_os("LBR_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone
            .args(["--exact", NAME])
            .env("LBR_TEST_ALONE", "1")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        return assert!(text.contains("1 passed"), "{text}");
    }
    let (barrier, warm) = (std::sync::Barrier::new(16), Mutex::new(0));
    let work = || {
        for round in 0..10_000 {
            if round == 1000 && barrier.wait().is_leader() {
                *warm.lock().unwrap() = resident_pages();
            }
            let n = 1 + round % 40;
            match round % 100 {
                0 => assert!(
                    catch_unwind(|| capture(|| std::panic::resume_unwind(Box::new(n)))).is_err()
                ),
                1..10 => assert_eq!(
                    capture(|| vec![n.to_string(); n].concat().len()).unwrap().0,
                    n * n.to_string().len()
                ),
                _ => assert_counted_down(&capture(|| count_down(n as u64)).unwrap().1, n, 32),
            }
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(work)));
    let growth = resident_pages().saturating_sub(*warm.lock().unwrap());
    assert!(
        growth < 256,
        "{growth} more pages after 144,000 more captures"
    );
}
