//! The LBR in process, on emulated CPUs. The test boots each of them, and runs itself inside.

use std::hint::black_box;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use lbr_core::engine::detect::Machine;
use lbr_core::engine::{BranchStacks, Level};
use lbr_core::model::{BranchKind, Engine, KindSet, Modules};
use lbr_core::{ErrorKind, Recorder};

use crate::routines::{assert_counted_down, count_down};

const INSIDE: &str = "LBR_TEST_IN_GUEST";
const MOST_ATTEMPTS: usize = 5;
/// Starts the line that reports a retry.
const DISTURBED: &str = "disturbed: ";

#[test]
#[ignore = "needs the VM"]
fn on_all_four_cpus() {
    match std::env::var(INSIDE).as_deref() {
        Ok("root") => return reads_per_cpu_stacks(),
        Ok(_) => return as_an_ordinary_user(),
        Err(_) => {}
    }
    let test = "/dev/shm/test --ignored --exact hardware::on_all_four_cpus --nocapture";
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let script = format!(
        "cp \"$0\" /dev/shm/test && cd / && {INSIDE}=user {nobody} {test} && {INSIDE}=root {test}"
    );
    let run_on = |cpu: &str| {
        let mut vm = Command::new(lbr_testdata::repository().join("scripts/vm/lbr-vm"));
        vm.args([
            "--cpu",
            cpu,
            "--append",
            "sysctl.kernel.perf_event_paranoid=2",
            "--",
            "sh",
            "-c",
            &script,
        ]);
        let output = vm
            .arg(std::env::current_exe().unwrap())
            .env("RUST_BACKTRACE", "0")
            .output()
            .unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        println!("{cpu}:\n{stdout}{stderr}");
        for (_, disturbance) in stdout.lines().filter_map(|line| line.split_once(DISTURBED)) {
            // Not `eprintln!`, which the test harness hides if the test passes.
            writeln!(std::io::stderr(), "{cpu}, tried again: {disturbance}").unwrap();
        }
        assert!(
            output.status.success() && stdout.matches("1 passed").count() == 2,
            "{cpu}"
        );
    };
    // Two guests at a time, as in the other tests.
    std::thread::scope(|scope| {
        for cpus in [["haswell", "skylake"], ["sapphirerapids", "zen4"]] {
            scope.spawn(move || cpus.map(run_on));
        }
    });
}

fn as_an_ordinary_user() {
    let machine = Machine::detect();
    let mut recorder = Recorder::builder()
        .engine(Engine::Hardware)
        .sample_budget(200, Duration::from_secs(100))
        .build()
        .unwrap();
    where_software_is_refused(|| {
        captures_known_branches(&mut recorder, &machine);
        samples_only_the_routine(&mut recorder, &machine);
    });

    let sleeps = recorder.capture(|| {
        // SAFETY: it only sleeps.
        unsafe { libc::syscall(libc::SYS_poll, 0, 0, 20) }
    });
    assert_eq!(sleeps.unwrap_err().kind(), ErrorKind::Disturbed);
    assert_eq!(
        recorder.profile(|| ()).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert!(
        Recorder::builder()
            .engine(Engine::Hardware)
            .depth(64)
            .build()
            .is_err()
    );
    std::thread::spawn(move || {
        let ((), trace) = undisturbed(|| match recorder.capture(|| ()) {
            Err(error) if error.kind() == ErrorKind::Disturbed => Err(error.cause().to_owned()),
            captured => Ok(captured.unwrap()),
        });
        assert!(trace.branches().is_empty(), "{trace}");
    })
    .join()
    .unwrap();

    #[cfg(feature = "criterion")]
    {
        use criterion::measurement::Measurement;
        let counter = lbr_core::harness::criterion::Mispredicts::new().unwrap();
        let measure = |trips: u64| {
            let before = counter.start();
            for _ in 0..1000 / trips {
                count_down(trips);
            }
            counter.end(before)
        };
        // The emulated predictor misses the last trip of each loop.
        assert!(measure(10) >= 100 && measure(1000) < 60);
    }
}

/// Runs `body` while this thread has a use for `gs`, which the software engine needs for itself.
fn where_software_is_refused(body: impl FnOnce()) {
    const ARCH_SET_GS: i32 = 0x1001; // asm/prctl.h
    let set_gs = |base: u64| {
        // SAFETY: nothing here reads through gs.
        let result = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, base) };
        assert_eq!(result, 0);
    };

    set_gs(0x1000);
    body();
    let error = lbr_core::capture(|| ()).unwrap_err();
    assert!(error.cause().contains("gs register"), "{error}");
    set_gs(0);
}

fn captures_known_branches(recorder: &mut Recorder, machine: &Machine) {
    let (depth, mut right) = (machine.depth().unwrap(), 0);
    for trips in (0..100).map(|round| [1, 2, 5, 50][round % 4]) {
        match recorder.capture(|| count_down(trips)) {
            Ok((_, trace)) => {
                let kept = trace.branches().len();
                assert!(kept > trips as usize || kept + 8 >= depth, "{trace}");
                assert_counted_down(&trace, trips as usize, kept);
                assert!(
                    trace
                        .branches()
                        .iter()
                        .all(|branch| branch.mispredicted.is_some())
                );
                assert_eq!(
                    trace
                        .branches()
                        .iter()
                        .any(|branch| branch.cycles.is_some()),
                    machine.cpu.lbr.unwrap().cycles
                );
                right += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Disturbed),
        }
    }
    println!("{right} of 100 captures were right, and the others were reported as disturbed");
    assert!(right >= 90);
}

fn samples_only_the_routine(recorder: &mut Recorder, machine: &Machine) {
    #[inline(never)]
    fn prepare() -> u64 {
        (0..black_box(20)).map(|_: u32| 1).sum::<u64>() - 10
    }
    let profile = recorder
        .sample(prepare, |trips| count_down(trips) + count_down(trips))
        .unwrap();
    let (totals, symbols) = (profile.totals(), profile.symbols());
    assert!(!totals.is_exact() && totals.samples() >= 190 && profile.same_path(&profile).is_err());
    for (edge, _) in totals.edges() {
        let function = symbols.function_at(edge.from).unwrap().name.to_string();
        assert!(
            function.starts_with("count_down") || function.contains("closure"),
            "{function}"
        );
    }
    // Each call takes its loop's branch nine times.
    let count = |kind| {
        totals
            .edges()
            .iter()
            .filter(|(edge, _)| edge.kind == kind)
            .map(|(_, totals)| totals.count)
            .max()
            .unwrap()
    };
    assert!(
        (12..=24).contains(&(count(BranchKind::Cond) / count(BranchKind::Ret))),
        "{profile}"
    );
    let (_, latch) = totals
        .edges()
        .iter()
        .max_by_key(|(_, totals)| totals.count)
        .unwrap();
    assert!(latch.mispredicts.is_some());
    assert_eq!(latch.cycles.is_some(), machine.cpu.lbr.unwrap().cycles);
}

fn reads_per_cpu_stacks() {
    let only_conditionals = KindSet::from_iter([BranchKind::Cond]);
    let machine = Machine::detect();
    let depth = machine.depth().unwrap();
    let mut stacks = BranchStacks::open(
        &machine,
        None,
        Level::User,
        only_conditionals,
        &Modules::default(),
    )
    .unwrap();
    let is_in_loop = |address: u64| address.wrapping_sub(count_down as *const () as u64) < 16;
    let snapshot = undisturbed(|| {
        let switches = context_switches();
        count_down(100);
        let snapshot = stacks.snapshot().unwrap();

        // A switch after the stack was read, as while the maps are parsed, has done no harm.
        if snapshot.branches.len() < depth && context_switches() > switches {
            return Err("a context switch wiped the LBR".into());
        }
        Ok(snapshot)
    });
    assert!(is_in_loop(snapshot.branches[0].from.into()), "{snapshot:?}");
}

/// Calls `attempt` again if it names a disturbance, and prints the name.
fn undisturbed<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    for _ in 0..MOST_ATTEMPTS {
        match attempt() {
            Ok(value) => return value,
            Err(disturbance) => println!("{DISTURBED}{disturbance}"),
        }
    }
    panic!("disturbed {MOST_ATTEMPTS} times");
}

/// How often the kernel has switched this thread out.
fn context_switches() -> i64 {
    // SAFETY: `rusage` is plain integers, and the call only writes it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage
    };
    usage.ru_nvcsw + usage.ru_nivcsw
}
