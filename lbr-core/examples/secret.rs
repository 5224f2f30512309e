//! A comparison whose branches give its secret away: `cargo run --release --example secret`.

use std::hint::black_box;

use lbr_core::Recorder;

const SECRET: &[u8] = b"lbr-42";

#[inline(never)]
fn leaky(guess: &[u8]) -> bool {
    guess
        .iter()
        .zip(black_box(SECRET))
        .all(|(a, b)| black_box(a) == b)
}

#[inline(never)]
fn constant_time(guess: &[u8]) -> bool {
    guess
        .iter()
        .zip(black_box(SECRET))
        .fold(0, |difference, (a, b)| black_box(difference | a ^ b))
        == 0
}

fn main() -> lbr_core::Result<()> {
    let mut recorder = Recorder::new()?;
    for (name, check) in [
        ("leaky", leaky as fn(&[u8]) -> bool),
        ("constant_time", constant_time),
    ] {
        let mut run = |guess: [u8; 6]| recorder.profile(|| check(black_box(&guess)));
        match run(*b"xxxxxx")?.1.same_path(&run(*b"lbrxxx")?.1) {
            Ok(()) => println!("{name}: the same path for a near guess as for a far one"),
            Err(mismatch) => println!("{name}: {mismatch}"),
        }

        // The guess that gets furthest has the next byte right.
        let mut guess = *b"??????";
        for index in 0..guess.len() {
            let mut best = (false, 0, guess);
            for byte in b'!'..=b'~' {
                guess[index] = byte;
                let (is_right, profile) = run(guess)?;
                best = best.max((is_right, profile.conditionals_executed(), guess));
            }
            guess = best.2;
        }
        let is_found = guess == SECRET;
        let found = if is_found {
            String::from_utf8_lossy(&guess)
        } else {
            "nothing".into()
        };
        println!("counting its branches reveals {found}\n");
        assert_eq!(is_found, name == "leaky");
    }
    Ok(())
}
