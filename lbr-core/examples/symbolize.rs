//! Prints the function, source line and inlined calls of each address on standard input, as a line
//! of JSON.
//!
//!     echo 0x1152 | cargo run --example symbolize ./app

use std::error::Error;
use std::io::{BufWriter, Write, stdin, stdout};

use lbr_core::model::{ElfAddress, Module, ModuleKind, Modules};
use lbr_core::symbols::{Search, Symbolizer};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os()
        .nth(1)
        .ok_or("usage: symbolize ELF-FILE < ADDRESSES")?;
    let modules = Modules::default();
    let module = modules.intern(Module::new(ModuleKind::File, path));
    let symbols = Symbolizer::new(modules, Search::default());

    let mut output = BufWriter::new(stdout().lock());
    for line in stdin().lines() {
        let address = ElfAddress(u64::from_str_radix(
            line?.trim().trim_start_matches("0x"),
            16,
        )?);
        let location = symbols
            .place_of(module, address)
            .map(|place| symbols.locate(place));
        writeln!(output, "{}", serde_json::to_string(&location)?)?;
    }
    symbols
        .take_warnings()
        .iter()
        .for_each(|warning| eprintln!("{warning}"));
    Ok(output.flush()?)
}
