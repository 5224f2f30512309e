//! `lbr view`.

use std::fs;
use std::process::Command;

use lbr_testdata::Program;

use crate::graphs::{lbr, read, recorded};
use crate::support::run;

#[test]
fn the_page_is_one_file_that_refers_to_nothing() {
    let folder = recorded(&Program::new("odd_names.S"));
    lbr(
        &folder,
        "snap --engine software --return --on main -o hit.lbr -- ./app",
    );
    for (source, text) in [
        ("--top 3 -- ./app", "200k trips"),
        ("hit.lbr", "trigger: main returns"),
    ] {
        assert_eq!(lbr(&folder, &format!("view {source}")).status, 0);
        let page = read(&folder, "profile.html");
        assert!(page.contains(text), "{source}");
        assert!(
            !page
                .replace("http://www.w3.org/2000/svg", "")
                .contains("://")
        );
        assert_eq!(
            (
                page.matches("<script").count(),
                page.matches("<img").count()
            ),
            (1, 0)
        );
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_can_search_click_and_zoom() {
    let folder = recorded(&Program::new("odd_names.S"));
    assert_eq!(lbr(&folder, "view --top 30").status, 0);
    let script = format!("<script>{}</script></body>", include_str!("page.js"));
    fs::write(
        folder.path().join("driven.html"),
        read(&folder, "profile.html").replace("</body>", &script),
    )
    .unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-first-run",
    ]);
    browser.args([
        "--enable-logging=stderr",
        "--window-size=1500,900",
        "--virtual-time-budget=20000",
        "--dump-dom",
    ]);
    browser.arg(format!(
        "--user-data-dir={}/browser",
        folder.path().display()
    ));
    let ran = run(browser.arg(format!("file://{}/driven.html", folder.path().display())));
    let console: Vec<_> = ran
        .stderr
        .lines()
        .filter(|line| line.contains(":CONSOLE"))
        .collect();
    assert_eq!(console, Vec::<&str>::new());
    assert!(
        ran.stdout.contains(r#"data-checks="passed""#),
        "{}",
        ran.stderr
    );
}
