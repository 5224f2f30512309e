//! Debug files and sources from a debuginfod server, which the test runs on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};

use super::program;
use crate::folder::Folder;
use crate::support::{Ran, run};

/// Answers each request whose path ends as one of `files` does. Returns its URL and the requests.
fn serve(files: Vec<(String, PathBuf)>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (seen, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap().to_owned();
            let (status, body) = match files.iter().find(|(end, _)| path.ends_with(end)) {
                Some((_, file)) => ("200 OK", std::fs::read(file).unwrap()),
                None => ("404 Not Found", Vec::new()),
            };
            seen.send(path).unwrap();
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            stream
                .write_all(&[head.as_bytes(), &body].concat())
                .unwrap();
        }
    });
    (url, requests)
}

/// A folder with a stripped program whose source is not where it was compiled.
fn stripped() -> Folder {
    let folder = Folder::with(&program("values.c"));
    let source = lbr_testdata::repository().join("testdata/programs/symptoms/values.c");
    folder.tool(&format!(
        "cp {} gone.c && cc -w -g -O1 -Wl,--build-id gone.c -o app && mv gone.c served.c \
         && objcopy --only-keep-debug app served.debug && strip app",
        source.display()
    ));
    folder
}

/// The path at which a server has the debug file of the folder's program.
fn debug_file_of(folder: &Folder) -> String {
    let id = folder.tool("readelf -n app | sed -n 's/.*Build ID: //p'");
    format!("/buildid/{}/debuginfo", id.trim())
}

fn snap_with(folder: &Folder, url: &str) -> Ran {
    let mut command = folder.command("snap --engine software --on check --view story -- ./app");
    for proxy in [
        "http_proxy",
        "HTTP_PROXY",
        "https_proxy",
        "HTTPS_PROXY",
        "all_proxy",
        "ALL_PROXY",
    ] {
        command.env_remove(proxy);
    }
    run(command
        .env("DEBUGINFOD_URLS", url)
        .env("DEBUGINFOD_CACHE_PATH", folder.path("cache")))
}

#[test]
fn a_stripped_program_gets_its_names_values_and_source_and_then_from_the_cache() {
    let folder = stripped();
    let (url, requests) = serve(vec![
        (debug_file_of(&folder), folder.path("served.debug")),
        ("/gone.c".into(), folder.path("served.c")),
    ]);
    for is_cached in [false, true] {
        let ran = snap_with(&folder, &url);
        assert!(
            ran.stdout.contains("check(number = 1)")
                && ran.stdout.contains("sink += check(number)"),
            "{ran:?}"
        );
        assert_eq!(
            requests.try_iter().any(|path| path.ends_with("/gone.c")),
            !is_cached
        );
    }
}

#[test]
fn another_builds_file_is_not_used() {
    let folder = stripped();
    let (url, requests) = serve(vec![(debug_file_of(&folder), program("symptoms.c"))]);
    let ran = snap_with(&folder, &url);
    assert!(
        ran.status == 125 && ran.stderr.contains("never found check"),
        "{ran:?}"
    );
    assert!(requests.try_iter().count() > 0);
    assert_eq!(folder.tool("find cache -type f 2>/dev/null; true"), "");
}
