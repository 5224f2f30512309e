//! Signal handlers see, and may change, the closure's own registers.

use lbr_core::model::BranchKind;
use lbr_core::{ErrorKind, Recorder, capture};

use crate::routines::{assert_counted_down, count_down};
use crate::support::{Library, alone};

fn handlers() -> Library {
    Library::load("engine/handlers.c")
}

#[test]
fn handlers_of_faults_see_and_change_the_context() {
    alone(|| {
        let (library, mut recorder) = (handlers(), Recorder::new().unwrap());
        let faults = library.routine(c"faults");
        library.routine(c"handle_faults")();
        assert_eq!(faults(), 4);

        for _ in 0..2 {
            let (right, trace) = recorder.capture(faults).unwrap();
            let skips = trace
                .branches()
                .iter()
                .filter(|branch| branch.kind == BranchKind::Signal);
            let lengths: Vec<_> = skips
                .map(|skip| u64::from(skip.to) - u64::from(skip.from))
                .collect();
            assert_eq!((right, lengths), (4, vec![2, 2, 2]), "{trace}");
        }
        assert_eq!(recorder.profile(faults).unwrap().0, 4);
        assert_eq!(faults(), 4);
    });
}

#[test]
fn a_handler_that_is_installed_inside_the_closure_sees_the_same() {
    alone(|| {
        let library = handlers();
        let (install, faults) = (
            library.routine(c"handle_faults"),
            library.routine(c"faults"),
        );
        assert_eq!(capture(|| (install(), faults()).1).unwrap().0, 4);
    });
}

#[test]
fn a_timer_always_finds_the_closures_registers_and_changes_no_count() {
    const TRIPS: u64 = 100_000;
    alone(|| {
        let (library, mut recorder) = (handlers(), Recorder::new().unwrap());
        let (spin, right_ticks) = (library.function(c"spin"), library.routine(c"right_ticks"));
        let closure = || spin(TRIPS, 0);
        let quiet = (
            recorder.capture(closure).unwrap().1,
            recorder.profile(closure).unwrap().1,
        );
        assert_eq!(quiet.1.calls_to("callee"), 2 * TRIPS);

        library.routine(c"start_timer")();
        while right_ticks() < 3000 {
            assert_eq!(
                recorder.capture(closure).unwrap().1.branches(),
                quiet.0.branches()
            );
            recorder
                .profile(closure)
                .unwrap()
                .1
                .same_path(&quiet.1)
                .unwrap();
            assert_eq!(library.routine(c"wrong_ticks")(), 0);
        }
    });
}

#[test]
fn a_timer_may_interrupt_markers_translation_and_system_calls() {
    alone(|| {
        let library = handlers();
        let plugin = lbr_testdata::Program::new("engine/plugin.c")
            .flags(["-shared", "-DVALUE=1"])
            .build();
        let plugin = std::ffi::CString::new(plugin.to_str().unwrap()).unwrap();
        library.routine(c"start_timer")();
        for round in 0..30_000 {
            if round % 20 == 0 {
                // Unloading a library makes the next capture translate afresh.
                // SAFETY: it has no constructor, and nothing of it is used.
                unsafe { libc::dlclose(libc::dlopen(plugin.as_ptr(), libc::RTLD_NOW)) };
            }
            assert_counted_down(&capture(|| count_down(3)).unwrap().1, 3, 32);
        }
        for _ in 0..20 {
            assert_eq!(capture(library.routine(c"wait_for_child")).unwrap().0, 7);
        }
    });
}

#[test]
fn a_handler_that_does_not_return_makes_the_capture_an_error() {
    alone(|| {
        let (escape, mut escaped) = (handlers().routine(c"leave_handler_by_longjmp"), 0);
        let error = capture(|| escaped = escape()).unwrap_err();
        assert_eq!((escaped, error.kind()), (1, ErrorKind::Unsupported));
        assert!(error.cause().contains("did not return"), "{error}");
        assert_counted_down(&capture(|| count_down(3)).unwrap().1, 3, 32);
    });
}

#[test]
fn handlers_can_be_saved_chained_and_restored() {
    alone(|| {
        let library = handlers();
        let raise = library.routine(c"raise_chained");
        library.routine(c"install_inner")();
        assert_eq!(capture(library.routine(c"finds_inner")).unwrap().0, 1);
        for (change, calls) in [(c"install_outer", 11), (c"remove_outer", 1)] {
            library.routine(change)();
            assert_eq!([raise(), capture(raise).unwrap().0, raise()], [calls; 3]);
        }
    });
}
