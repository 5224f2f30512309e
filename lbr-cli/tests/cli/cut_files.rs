//! A `.lbr` file that a full disk has cut short.

use lbr_core::format;
use lbr_core::format::Input;
use lbr_core::model::{Event, Modules, Place};
use lbr_testdata::Program;

use crate::folder::Folder;

type CountedBranch = (Place, Place, u64);

fn demo() -> Folder {
    Folder::with(&Program::new("demo.c").build())
}

/// Every branch in a file with its count, in the file's order, and the number of warnings.
fn read(bytes: &[u8]) -> lbr_core::Result<(Vec<CountedBranch>, usize)> {
    let (mut found, mut warnings) = (Vec::new(), 0);
    format::read(
        Input::from_bytes("cut", bytes),
        &Modules::default(),
        &mut |event: Event<'_>| {
            match event {
                Event::Counts(counts) => found.extend(
                    counts
                        .edges
                        .iter()
                        .map(|(edge, count)| (edge.from, edge.to, *count)),
                ),
                Event::Snapshot(snapshot) => {
                    found.extend(
                        snapshot
                            .branches
                            .iter()
                            .map(|branch| (branch.from.place, branch.to.place, 1)),
                    );
                }
                Event::Warning(_) => warnings += 1,
                _ => {}
            }
            Ok(())
        },
    )?;
    Ok((found, warnings))
}

#[test]
fn a_cut_at_any_point_gives_the_start_of_what_was_recorded() {
    let folder = demo();
    folder.lbr("record --engine software -o counts.lbr -- ./app");
    folder.lbr(
        "snap --engine software --on malloc --on classify --on sum --count 9 -o hits.lbr -- ./app",
    );
    folder.lbr("merge hits.lbr hits.lbr hits.lbr -o merged.lbr");

    for name in ["counts.lbr", "hits.lbr", "merged.lbr"] {
        let bytes = std::fs::read(folder.path(name)).unwrap();
        let (whole, _) = read(&bytes).unwrap();
        let mut most = 0;
        for length in (0..bytes.len())
            .step_by(1 + bytes.len() / 400)
            .chain([bytes.len() - 1])
        {
            match read(&bytes[..length]) {
                Ok((found, warnings)) => {
                    assert!(
                        whole.starts_with(&found) && found.len() >= most && warnings == 1,
                        "{name} at {length}"
                    );
                    most = found.len();
                }
                Err(_) => assert_eq!(most, 0, "{name} at {length}"),
            }
            // After a crash, a file may end in zeros that were never written.
            if let Ok((found, _)) = read(&[&bytes[..length], &[0; 9]].concat()) {
                assert!(whole.starts_with(&found), "{name} at {length}, with zeros");
            }
        }
        // The zeros that end the last record cannot be told from those, and may cost it.
        assert!(most > whole.len() * 3 / 4, "{name}");
    }
}

#[test]
fn a_file_that_the_error_points_to_opens() {
    let folder = demo();
    // Without the order, which follows them, every cut falls in the counts.
    folder.lbr("record --engine software --order 0 -o whole.lbr -- ./app");
    let blocks = folder.path("whole.lbr").metadata().unwrap().len() / 512;

    let mut kept = 0;
    for eighths in 1..8 {
        let limit = blocks * eighths / 8;
        let ran = folder.shell(&format!(
            "rm -f cut.lbr; ulimit -f {limit}; \
             $LBR record --engine software --order 0 -o cut.lbr -- ./app"
        ));
        assert_ne!(ran.status, 0, "{ran:?}");
        assert_eq!(
            ran.stderr.contains("what was written is in"),
            folder.path("cut.lbr").exists(),
            "{ran:?}"
        );
        if folder.path("cut.lbr").exists() {
            kept += 1;
            assert!(
                folder
                    .lbr("report cut.lbr")
                    .stderr
                    .contains("ends too soon")
            );
            assert!(
                folder
                    .try_lbr("loops cut.lbr")
                    .stderr
                    .contains("these were cut short")
            );
        }
    }
    assert!(kept >= 4);
}
