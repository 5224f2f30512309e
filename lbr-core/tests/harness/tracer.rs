//! Tracing another process. The answers are read off `demo.c`.

use std::error::Error as _;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::engine::Hits;
use lbr_core::format::{self, Input};
use lbr_core::model::Modules;
use lbr_core::{ErrorKind, Tracer};
use lbr_testdata::Program;

fn demo() -> Tracer {
    Tracer::command([Program::new("demo.c").build()])
}

#[test]
fn snapshots_have_results_and_stacks() {
    let tracer = demo()
        .on("sum")
        .on("classify")
        .hits(Hits::All)
        .with_stacks();
    let (ending, snapshots) = tracer.when("ret == 15").snapshots().unwrap();
    assert!(ending.status.unwrap().success());
    let [snapshot] = &snapshots[..] else {
        panic!("{snapshots}")
    };
    assert_eq!(snapshot.trigger.as_deref(), Some("sum"));

    let stack = snapshots
        .symbols()
        .locate_stack(snapshot.stack.as_ref().unwrap());
    assert!(
        stack
            .iter()
            .any(|frame| frame.label().starts_with("_start")),
        "{snapshots}"
    );
}

#[test]
fn a_profile_answers_as_a_closures_does_and_can_be_saved() {
    let (_, profile) = demo().with_trips().profile().unwrap();
    assert_eq!(profile.calls_to("classify"), 1);
    assert_eq!(profile.iterations_in("sum").unwrap(), 6);
    let loops = profile.graph("sum").unwrap().loops;
    assert_eq!(loops[0].totals.trips.histogram, [(6, 1)]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("demo.lbr");
    profile.save(&path).unwrap();
    let modules = Modules::default();
    let mut builder = ProfileBuilder::new(&modules);
    format::read(Input::open(&path).unwrap(), &modules, &mut builder).unwrap();
    let stored: u64 = builder
        .finish()
        .edges()
        .iter()
        .map(|(_, totals)| totals.count)
        .sum();
    assert_eq!(stored, profile.taken_branches());
}

#[test]
fn a_profile_can_be_sampled() {
    let program = Program::new("engine/sampled.c").flags(["-w"]).build();
    let tracer = Tracer::command([program.to_str().unwrap(), "cycle", "1"]);
    let (ending, profile) = tracer.sampled(1000).profile().unwrap();
    assert!(ending.status.unwrap().success());
    assert!(!profile.graph("cycle").unwrap().exact && profile.calls_to("step_1") > 0);
}

#[test]
fn each_run_gets_the_whole_duration() {
    let duration = Duration::from_millis(300);
    let tracer = Tracer::command(["sleep", "600"]).duration(duration);
    for _ in 0..2 {
        let start = Instant::now();
        let (ending, _) = tracer.profile().unwrap();
        assert!(start.elapsed() >= duration);
        assert_eq!(ending.status.unwrap().signal(), Some(libc::SIGTERM));
    }
}

#[test]
fn an_attached_process_runs_on() {
    let mut child = Command::new("sleep").arg("600").spawn().unwrap();
    let traced = Tracer::attach(child.id())
        .duration(Duration::from_millis(100))
        .profile();
    let has_ended = child.try_wait().unwrap().is_some();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((traced.unwrap().0.status, has_ended), (None, false));
}

#[test]
fn mistakes_are_errors() {
    for tracer in [demo(), demo().on("sum+"), demo().on("sum").when("arg0 =")] {
        assert_eq!(tracer.snapshots().unwrap_err().kind(), ErrorKind::Usage);
    }
    let nothing: [&str; 0] = [];
    assert_eq!(
        Tracer::command(nothing).profile().unwrap_err().kind(),
        ErrorKind::Usage
    );

    let error = Tracer::command(["/no/such/program"]).profile().unwrap_err();
    let source = error.source().unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().raw_os_error(), Some(libc::ENOENT));
}
