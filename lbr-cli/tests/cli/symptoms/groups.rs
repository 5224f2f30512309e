//! Which groups there are, and which of them fail.

use serde_json::{Value, json};

use super::program;
use crate::snap::{each, line_of, snap, snap_json};

fn groups(file: &str, options: &[&str]) -> Vec<Value> {
    snap_json(options, &program(file), &[])
}

#[test]
fn pointers_are_null_or_not_and_each_function_has_its_own_groups() {
    let found = groups("values.c", &["--on", "find", "--group-by", "ret"]);
    let rows = ["/key/ret", "/count", "/failing"].map(|field| each(&found, field));
    assert_eq!(
        rows,
        [
            json!(["not null", "0x0"]),
            json!([9, 3]),
            json!([false, true])
        ]
    );
    let time = |field| found[0]["duration_ns"][field].as_u64().unwrap();
    assert!(
        time("min") <= time("mean") && time("mean") <= time("max") && time("max") < time("total")
    );

    let both = groups(
        "values.c",
        &["--on", "find", "--on", "check", "--group-by", "thread"],
    );
    assert_eq!(
        (each(&both, "/key/function"), each(&both, "/count")),
        (json!(["check", "find"]), json!([12, 12]))
    );
}

#[test]
fn enumerators_and_variants_say_which_calls_fail() {
    let found = groups("values.c", &["--on", "check", "--group-by", "ret"]);
    assert_eq!(
        each(&found, "/key/variant"),
        json!(["STATUS_OK", "STATUS_BUSY", "STATUS_BROKEN"])
    );
    assert_eq!(each(&found, "/failing"), json!([false, true, true]));

    let found = groups("values.rs", &["--on", "values::weigh", "--group-by", "ret"]);
    let rows = ["/key/variant", "/count", "/failing"].map(|field| each(&found, field));
    assert_eq!(
        rows,
        [json!(["Err", "Ok"]), json!([2, 1]), json!([true, false])]
    );
}

#[test]
fn a_positive_number_fails_only_if_the_user_says_so() {
    let options = ["--on", "count_digits", "--group-by", "path,ret"];
    let guessed = groups("values.c", &options);
    assert!(
        guessed
            .iter()
            .all(|group| group["failing"] != true || group["key"]["ret"] == "0"),
        "{guessed:?}"
    );

    let stated = [&options[..], &["--fails-if", "ret > 5"]].concat();
    let found = groups("values.c", &stated);
    let failing: Vec<_> = found
        .into_iter()
        .filter(|group| group["failing"] == true)
        .collect();
    assert_eq!(each(&failing, "/key/ret"), json!(["9"]));
    assert_eq!(
        failing[0]["parts_at"]["line"],
        line_of("symptoms/values.c", "seven")
    );
    assert!(
        snap(&stated, &program("values.c"), &[])
            .stdout
            .contains("ret 9, fails, parts at")
    );
}

#[test]
fn a_group_that_begins_late_has_its_values() {
    let found = groups("late.c", &["--on", "check", "--group-by", "ret"]);
    assert_eq!(each(&found, "/count"), json!([99_999, 1]));
    assert_eq!(
        each(&found, "/example/values/0/text"),
        json!(["0", "77777"])
    );
}
