//! Finds out what this machine's LBR can do, keeps it on for every CPU, and reads it. Needs root
//! and an LBR.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn show() -> lbr_core::Result<()> {
    use lbr_core::engine::detect::Machine;
    use lbr_core::engine::{BranchStacks, Level};
    use lbr_core::model::{KindSet, Modules};
    use lbr_core::render::text::Listing;
    use lbr_core::symbols::{Search, Symbolizer};

    fn collatz_steps(number: u64) -> u32 {
        match number {
            1 => 0,
            _ => {
                1 + collatz_steps(if number.is_multiple_of(2) {
                    number / 2
                } else {
                    3 * number + 1
                })
            }
        }
    }

    let (machine, modules) = (Machine::detect(), Modules::default());
    println!("{}: {:?}", machine.cpu.name, machine.cpu.lbr);
    let mut stacks = BranchStacks::open(&machine, None, Level::User, KindSet::ALL, &modules)?;
    std::hint::black_box(collatz_steps(std::hint::black_box(6)));
    let snapshot = stacks.snapshot()?;
    println!(
        "{}",
        Listing::new(&snapshot, &Symbolizer::new(modules, Search::default()))
    );
    Ok(())
}

fn main() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    if let Err(error) = show() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
