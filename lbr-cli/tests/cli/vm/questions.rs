//! Returns, conditions, slow calls, groups, crashes and stacks, on `vm/calls.cpp`.

use serde_json::Value;

use super::evidence::{
    assert_each, assert_enough, assert_newest, assert_went_through, emptied, wiped,
};
use super::guest::{Case, Guest, case, snap};
use super::json::{column, items, json_lines, newest};

pub fn cases(guest: Guest) -> Vec<Case> {
    [returns(guest), crashes(guest), in_the_kernel(), others()]
        .into_iter()
        .flatten()
        .collect()
}

fn returns(guest: Guest) -> Vec<Case> {
    vec![
        snap(
            "return, by tail call, longjmp and exception",
            "--on judge --return --count all -- $CALLS judge",
            |hits, ran| {
                assert_eq!(column(hits, "/args/0"), ["1", "2", "3", "6", "7", "8", "9"]);
                assert_eq!(
                    column(hits, "/ret"),
                    ["0", "1", "-22", "-22", "3", "4", "-22"]
                );
                assert_eq!(ran.status, 7);
                assert_newest(&hits[0], ["ret", "halve", "main"]);
                assert_newest(&hits[2], ["ret", "judge", "main"]);
                // The call of `judge` is from before the hold.
                assert_went_through(&hits[0], &["judge", "halve", "main"]);
            },
        ),
        snap(
            "return, recursive",
            "--on depth --if 'ret > 0 && arg0 != 2' --count all -- $CALLS depth",
            |hits, _| {
                assert_eq!(
                    [column(hits, "/args/0"), column(hits, "/ret")],
                    [["1", "3"], ["10", "30"]]
                );
            },
        ),
        snap(
            "return, to many callers, with signals blocked",
            "--on halve --return --count all -- $CALLS callers",
            |hits, _| {
                assert_eq!(column(hits, "/ret"), ["1", "2", "3", "4", "5", "6"]);
                assert_enough(
                    5,
                    hits,
                    |hit| newest(hit) == ["ret", "halve", "main"],
                    emptied,
                );
            },
        ),
        // The first call from each place is held, which may leave a gap in its route. Each trap
        // takes a slot too, so a deeper recursion would not fit in 16.
        case(
            "groups by path",
            "lbr snap --engine hardware --on calls:depth --group-by path --return --skip 3 \
             --format json -- $CALLS twice",
            move |ran| {
                let groups = json_lines(&ran.stdout);
                assert_each(
                    &groups,
                    |group| group["key"]["partial"] == false,
                    |group| wiped(&group["example"], guest.depth()),
                );
                assert_eq!(
                    groups
                        .iter()
                        .map(|group| group["count"].as_u64().unwrap())
                        .collect::<Vec<_>>(),
                    [2, 1]
                );
            },
        ),
        snap(
            "slow call",
            "--on nap --slower-than 800ms --count all -- $CALLS nap",
            |hits, _| {
                assert_eq!(column(hits, "/args/0"), ["900"]);
                assert!(hits[0]["duration_ns"].as_u64() >= Some(900_000_000));
            },
        ),
        case(
            "groups",
            "lbr snap --engine hardware --on judge --group-by caller,ret --format json \
             -- $CALLS judge",
            |ran| {
                let groups = json_lines(&ran.stdout);
                assert_eq!(
                    (groups.len(), &groups[0]["key"]["ret"], &groups[0]["count"]),
                    (5, &"-22".into(), &3.into())
                );
                assert_eq!(column(&groups, "/key/caller/symbol"), ["main"; 5]);
            },
        ),
    ]
}

fn crashes(guest: Guest) -> Vec<Case> {
    let crash = |scene: &str, signal: i32, check: Box<dyn Fn(&Value)>| {
        snap(
            &format!("crash, {scene}"),
            &format!("--on-crash --stack -- $CALLS {scene}"),
            move |hits, ran| {
                assert_eq!(
                    (hits.len(), ran.status, &hits[0]["crash"]["signal"]),
                    (1, 128 + signal, &signal.into())
                );
                check(&hits[0]);
            },
        )
    };
    let ends_with = |expected: [&'static str; 3], address: &'static str| -> Box<dyn Fn(&Value)> {
        Box::new(move |hit| {
            assert_eq!(hit["crash"]["fault_address"], address);
            assert_newest(hit, expected);
        })
    };
    // Linux drops a branch to address 0, unless the hardware gave its type.
    let into_null = if guest.cpu == "sapphirerapids" {
        ["indirect-call", "wild", ""]
    } else {
        ["call", "main", "wild"]
    };
    vec![
        crash(
            "wild",
            11,
            ends_with(["indirect-call", "wild", ""], "0x1234"),
        ),
        crash("null", 11, ends_with(into_null, "0x0")),
        crash("smash", 11, ends_with(["ret", "smash", ""], "0x4242")),
        crash("handled", 11, ends_with(["call", "main", "store"], "0x88")),
        crash(
            "overflow",
            11,
            Box::new(|hit| {
                assert_eq!(
                    column(items(&hit["stack"]), "/symbol")[..3],
                    ["overflow"; 3]
                )
            }),
        ),
        crash(
            "abort",
            6,
            Box::new(|hit| assert!(column(items(&hit["stack"]), "/symbol").contains(&"abort"))),
        ),
    ]
}

fn in_the_kernel() -> Vec<Case> {
    let failing_open = |via: &str| {
        let arguments = format!(
            "--on kernel:do_sys_openat2 --if 'ret < 0' --via {via} --count all --stack \
             -- env -u LD_LIBRARY_PATH $CALLS open"
        );
        snap(&format!("failing open by {via}"), &arguments, |hits, _| {
            let ours: Vec<_> = hits
                .iter()
                .filter(|hit| hit["comm"] == "calls")
                .cloned()
                .collect();
            assert_eq!(
                [column(&ours, "/ret"), column(&ours, "/args/0")],
                [["-2"], ["-100"]]
            );
            let stack = column(items(&ours[0]["stack"]), "/symbol");
            assert_eq!(stack[..2], ["__x64_sys_openat", "do_syscall_64"]);
            assert!(
                stack.contains(&"open_files") && stack.contains(&"main"),
                "{stack:?}"
            );
        })
    };
    vec![
        failing_open("fentry"),
        failing_open("kprobe"),
        snap(
            "kernel int",
            "--on kernel:filename_lookup --if 'ret < 0' --last 1 -- stat /no/such/file",
            |hits, _| {
                assert_eq!(column(hits, "/ret"), ["-2"]);
            },
        ),
        snap(
            "slow kernel call",
            "--on kernel:hrtimer_nanosleep --slower-than 800ms --count all \
             -- sh -c 'sleep 0.01; sleep 0.9'",
            |hits, _| {
                assert_eq!(column(hits, "/args/0"), ["900000000"]);
            },
        ),
    ]
}

fn others() -> Vec<Case> {
    vec![
        snap("stack", "--on leaf --stack -- $CALLS stack", |hits, _| {
            assert_eq!(
                column(items(&hits[0]["stack"]), "/symbol")[..4],
                ["leaf", "middle", "outer", "main"]
            );
        }),
        snap(
            "inlined copies",
            "--on copied --count all -- $CALLS copies",
            |hits, _| {
                assert_eq!(hits.len(), 2);
                for hit in hits {
                    assert_newest(hit, ["ret", "leaf", "main"]);
                }
            },
        ),
    ]
}
