#![no_main]

use lbr_core::engine::trigger::Where;
use lbr_core::symbols::NamePattern;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (place, symbol) = text.split_once('\n').unwrap_or((text, "_ZN4Tree6insertEi"));
    drop(place.parse::<Where>().map(|place| place.to_string()));
    NamePattern::new(place).matches(symbol);
});
