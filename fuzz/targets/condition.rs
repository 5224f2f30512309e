#![no_main]

use lbr_core::engine::trigger::Expression;

libfuzzer_sys::fuzz_target!(|text: &str| {
    drop(
        text.parse::<Expression>()
            .map(|expression| expression.uses_ret()),
    );
});
