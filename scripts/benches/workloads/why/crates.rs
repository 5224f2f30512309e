//! Parses each argument after the first with the crate that the first names.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    for text in &words[1..] {
        match words[0].as_str() {
            "semver" => println!("{}", semver::Version::parse(text)?),
            "regex-syntax" => println!("{}", regex_syntax::parse(text)?),
            // A panic, for a change.
            _ => println!("{}", text.parse::<serde_json::Value>().unwrap()),
        }
    }
    Ok(())
}
