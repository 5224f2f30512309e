//! Named values, conditions on them, symptoms and stories, on the hardware engine.

use super::guest::{Case, case, snap};
use super::json::column;
use crate::one_hit::build_go;
use crate::snap::line_of;
use crate::symptoms::values::{CASES, assert_values};
use crate::symptoms::{marked_lines, program, values_of};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for value_case @ &(file, function, condition, _) in CASES {
        let arguments = format!(
            "--on {function} --if '{condition}' --count all -- {}",
            program(file).display()
        );
        cases.push(snap(
            &format!("values, {function} if {condition}"),
            &arguments,
            |hits, _| {
                assert_values(&Vec::from_iter(hits.iter().map(values_of)), value_case);
            },
        ));
    }
    cases.extend(others());
    cases
}

/// Between them, these read strings, fields and `errno`, in user code and in the kernel.
pub fn essentials() -> Vec<Case> {
    let marks = ["request->next->next", "errno == EISDIR", "in the kernel"];
    let is_chosen = |case: &Case| marks.iter().any(|mark| case.name.contains(mark));
    cases().into_iter().filter(is_chosen).collect()
}

fn others() -> Vec<Case> {
    let (values, symptoms) = (program("values.c"), program("symptoms.c"));
    let (values, symptoms) = (values.display(), symptoms.display());
    let line = |comment| line_of("symptoms/symptoms.c", comment);
    vec![
        snap(
            "go preempted at a hit",
            &format!("--on main.add --count all --depth 1 -- {}", build_go("symptoms/preempted.go").display()),
            |hits, _| {
                let numbers = column(hits, "/values/0/text");
                assert!(numbers.windows(2).all(|pair| pair[0] != pair[1]), "a call came twice");
                // A signal just before the trap loses its call.
                assert!(numbers.len() >= 1990, "{}", numbers.len());
            },
        ),
        snap("values that cannot be read", &format!("--on show --if 'text != \"x\"' --count all -- {values}"), |hits, ran| {
            let texts = column(hits, "/values/0/text");
            assert_eq!(texts, [&format!("\"{}\"...", "a".repeat(200)), r#""\x1b[2J\xff\u{202e}""#]);
            ran.says("could not be read at 1 of the calls");
        }),
        snap(
            "values in the kernel",
            &format!("--on kernel:do_filp_open --if 'pathname->name ~ \"/no/*.conf\" && ret == -ENOENT' -- {symptoms} open"),
            |hits, _| {
                assert_eq!(column(hits, "/values/0/text"), ["-100"]);
                assert!(values_of(&hits[0]).ends_with("ret = -2 ENOENT"), "{hits:?}");
            },
        ),
        snap("symptom, a handler's fault", &format!("--on-crash -- {symptoms} abort"), move |hits, _| {
            assert_eq!(column(hits, "/crash/name"), ["SIGSEGV", "SIGABRT"]);
            assert_eq!(hits[0]["crash"]["at"]["line"], line("fault"));
        }),
        case(
            "symptom, as a story on either engine",
            format!("lbr snap --on-panic -- {symptoms} assert; lbr snap --on 'output:of cheese' -- {symptoms} pieces"),
            move |ran| {
                assert_eq!(marked_lines(&ran.stdout, "<- trigger"), [line("assert"), line("pieces")], "{}", ran.stdout);
                let (hardware, software) = (ran.stdout.find("hardware engine"), ran.stdout.find("software engine"));
                assert!(hardware.is_some() && hardware < software, "{}", ran.stdout);
            },
        ),
        case(
            "symptom, in a server's workers",
            format!(
                "mkfifo input; {symptoms} serve <input >pids & exec 9>input
                 until [ $(wc -l <pids) = 3 ]; do sleep 0.2; done
                 lbr snap --engine hardware --on handle --only mine --count 600 -o out.lbr -p $! --children 9>&-
                 exec 9>&-; wait"
            ),
            |ran| {
                let hits = ran.snapshots("out.lbr");
                let workers = std::collections::BTreeSet::from_iter(hits.iter().map(values_of));
                assert_eq!(Vec::from_iter(workers), ["worker = 0", "worker = 1", "worker = 2"]);
                let branches = hits.iter().flat_map(|hit| hit["branches"].as_array().unwrap());
                assert!(branches.clone().count() > 0);
                assert!(branches.into_iter().all(|branch| branch["from"]["file"].as_str().is_some_and(|file| file.ends_with("symptoms.c"))));
            },
        ),
    ]
}
