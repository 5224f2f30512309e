//! What the targets for recordings share.

use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::format;
use lbr_core::format::Input;
use lbr_core::format::LbrWriter;
use lbr_core::model::Event;
use lbr_core::model::Modules;
use lbr_core::model::Sink;

/// Reads `bytes`. If they are a recording, it must come back from a `.lbr` file with the same
/// totals.
pub fn read_and_store(bytes: &[u8]) {
    let modules = Modules::default();
    let (mut builder, mut writer) = (
        ProfileBuilder::new(&modules),
        LbrWriter::new(Vec::new(), &modules),
    );
    let mut both = |event: Event<'_>| builder.event(event).and_then(|()| writer.event(event));
    if format::read(
        Input::from_bytes("input", bytes).with_call_stacks(),
        &modules,
        &mut both,
    )
    .is_err()
    {
        return;
    }
    let (first, stored) = (
        builder.finish(),
        writer.finish().expect("memory takes every write"),
    );
    let mut builder = ProfileBuilder::new(&modules);
    format::read(Input::from_bytes("stored", &stored), &modules, &mut builder)
        .expect("lbr reads what it wrote");
    let second = builder.finish();
    assert_eq!(
        (first.edges(), first.runs(), first.removed()),
        (second.edges(), second.runs(), second.removed())
    );
}
