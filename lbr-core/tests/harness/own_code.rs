//! Closures that inspect, move or generate their code.

use std::ffi::CStr;

use lbr_core::capture;

use crate::support::{Library, alone};

#[test]
fn the_x87_instruction_pointer_is_the_closures_own() {
    let library = Library::load("engine/x87.c");
    let report = library.routine(c"x87_report");
    let text = |report: u64| {
        // SAFETY: the report is a C string, which lasts until the next one is made.
        let report = unsafe { CStr::from_ptr(report as _) };
        report.to_str().unwrap().to_owned()
    };
    let native = text(report());
    assert!(native.contains("own"), "{native}");
    assert_eq!(text(capture(report).unwrap().0), native);

    let (run, pointer) = (library.routine(c"x87_run"), library.routine(c"x87_pointer"));
    let mut seen = 0;
    for _ in 0..100 {
        let (own, after) = (capture(run).unwrap().0 as u32, pointer() as u32);
        // AMD CPUs forget it at a context switch.
        assert!(after == own || after == 0, "{after:x} is not {own:x}");
        seen += u32::from(after == own);
    }
    assert!(seen > 0);
}

#[test]
fn code_that_was_moved_keeps_its_names() {
    alone(|| {
        let library = Library::load("engine/moved.c");
        let (move_code, step) = (library.function(c"move_code"), library.function(c"step"));
        move_code(c"part".as_ptr() as u64, 0);
        for how in [None, Some(c"fixed"), Some(c"shared")] {
            let closure = || {
                if let Some(how) = how {
                    move_code(how.as_ptr() as u64, 0);
                }
                step(1, 0)
            };
            let (sum, trace) = capture(closure).unwrap();
            let ret = trace
                .branches_in("step")
                .last()
                .unwrap_or_else(|| panic!("{how:?}: {trace}"));
            assert_eq!(
                (sum as u32, &trace.symbols().locate(ret.from).module.path),
                (4, &library.path)
            );
        }
    });
}

#[test]
fn generated_code_has_the_name_that_the_perf_map_gave_it_last() {
    let library = Library::load("engine/named_jit.c");
    let hit = library.function(c"hit") as usize as u64;
    let mut names = Vec::new();
    for (padding, name) in [(0, c"first"), (16, c"second")] {
        let address = library.function(c"generate")(padding, 0);
        // SAFETY: that is what was generated.
        let function = unsafe { std::mem::transmute::<u64, extern "C" fn(u64)>(address) };
        let ((), trace) = capture(|| function(hit)).unwrap();
        library.function(c"name")(address, name.as_ptr() as u64);
        let call = trace
            .branches()
            .iter()
            .find(|branch| u64::from(branch.to) == hit)
            .unwrap();
        names.push(
            trace
                .symbols()
                .locate(call.from)
                .symbol
                .unwrap_or_default()
                .to_string(),
        );
    }
    library.routine(c"remove_map")();
    assert_eq!(names, ["first", "second"]);
}
