//! `lbr doctor`.

use std::io::{self, Write};

use lbr_core::Result;
use lbr_core::engine::detect;
use lbr_core::engine::detect::{Ability, Check, Machine, Verdict};
use serde_json::{Value, json};

use crate::shell::output::{Format, OutputArgs};
use crate::shell::session::Session;

const SELFTEST_FAILED: u8 = 1;

/// Each ability's key in JSON, and what it means to a user.
const ABILITIES: [(Ability, &str, &str); 5] = [
    (Ability::Software, "software", "software engine"),
    (Ability::Snapshot, "snapshots", "hardware snapshots"),
    (Ability::Sample, "sampling", "hardware sampling"),
    (Ability::SampleKernel, "kernel_sampling", "  in the kernel"),
    (
        Ability::SampleSystem,
        "system_sampling",
        "  of every process",
    ),
];

/// What this machine can record, why not, and the fix
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr doctor
  sudo lbr doctor --selftest -o report.txt")]
pub struct DoctorArgs {
    /// Also record known patterns with each usable engine and trigger; exits with 1 if one comes
    /// out wrong
    #[arg(long)]
    selftest: bool,
    #[command(flatten)]
    output: OutputArgs,
}

struct Report {
    machine: Machine,
    abilities: [Result<()>; ABILITIES.len()],
    checks: Option<Vec<Check>>,
}

pub fn run(args: DoctorArgs, session: &mut Session) -> Result<()> {
    let mut outputs = args.output.open(&[Format::Text, Format::Json])?;
    let machine = Machine::detect();
    let abilities = ABILITIES.map(|(ability, ..)| machine.check(ability));
    let report = Report {
        checks: args.selftest.then(|| detect::self_test(&machine)),
        machine,
        abilities,
    };
    if report
        .checks
        .iter()
        .flatten()
        .any(|check| check.verdict == Verdict::Failed)
    {
        session.exit_with(SELFTEST_FAILED);
    }
    outputs.write(|output| match output.format() {
        Format::Text => report.write_text(output),
        _ => writeln!(output, "{}", report.to_json()),
    })?;
    outputs.finish()
}

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Skipped => "skipped",
        _ => "failed",
    }
}

impl Report {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Machine {
            cpu,
            kernel,
            pmus,
            paranoid,
            ..
        } = &self.machine;
        let guest = cpu
            .hypervisor
            .as_ref()
            .map(|name| format!(", a guest of {name}"))
            .unwrap_or_default();
        let paranoid = paranoid
            .map(|level| format!(", perf_event_paranoid {level}"))
            .unwrap_or_default();
        writeln!(out, "lbr     {}", env!("CARGO_PKG_VERSION"))?;
        writeln!(
            out,
            "CPU     {} (family {:#x}, model {:#x}, stepping {}){guest}",
            cpu.name, cpu.family, cpu.model, cpu.stepping
        )?;
        writeln!(out, "kernel  Linux {kernel}{paranoid}")?;
        match (cpu.lbr, self.machine.depth()) {
            (Some(lbr), Some(depth)) => {
                let extras = [
                    (lbr.mispredicts, ", mispredicts"),
                    (lbr.cycles, ", cycles"),
                    (pmus.len() > 1, ", on a hybrid CPU"),
                ];
                let extras: String = extras
                    .iter()
                    .filter(|(has, _)| *has)
                    .map(|(_, text)| *text)
                    .collect();
                writeln!(out, "LBR     {}: {depth} entries{extras}", lbr.kind)
            }
            (None, Some(depth)) => writeln!(out, "LBR     {depth} entries"),
            (_, None) => writeln!(out, "LBR     none available"),
        }?;
        writeln!(out)?;
        let mut told = Vec::new();
        for ((.., name), result) in ABILITIES.iter().zip(&self.abilities) {
            match result {
                Ok(()) => writeln!(out, "{name:20}yes")?,
                Err(why) if told.last() == Some(&why.cause()) => {
                    writeln!(out, "{name:20}no, for the same reason")?
                }
                Err(why) => {
                    told.push(why.cause());
                    writeln!(out, "{name:20}no: {}", why.cause())?;
                    why.remedy()
                        .iter()
                        .flat_map(|remedy| remedy.split("; "))
                        .try_for_each(|step| writeln!(out, "{:24}{step}", ""))?;
                }
            }
        }
        self.checks
            .iter()
            .try_for_each(|_| writeln!(out, "\nself-test"))?;
        let mut checks = self.checks.iter().flatten();
        checks.try_for_each(|check| {
            writeln!(
                out,
                "  {:9}{:30}{}",
                verdict_name(check.verdict),
                check.name,
                check.detail
            )
        })
    }

    fn to_json(&self) -> Value {
        let describe = |result: &Result<()>| {
            let why = result.as_ref().err();
            json!({"usable": why.is_none(), "reason": why.map(|why| why.cause()), "remedy": why.and_then(|why| why.remedy())})
        };
        let [software, snapshots, sampling, ..] = &self.abilities;
        let (cpu, lbr) = (
            &self.machine.cpu,
            self.machine
                .cpu
                .lbr
                .filter(|_| self.machine.depth().is_some()),
        );
        // The engine is of use if it can do anything, and sampling asks for the least.
        let mut hardware = describe(if snapshots.is_ok() {
            snapshots
        } else {
            sampling
        });
        hardware["depth"] = json!(self.machine.depth());
        hardware["kind"] = json!(lbr.map(|lbr| lbr.kind.to_string()));
        hardware["cycles"] = json!(lbr.map(|lbr| lbr.cycles));
        hardware["mispredicts"] = json!(lbr.map(|lbr| lbr.mispredicts));
        for ((_, key, _), result) in ABILITIES.iter().zip(&self.abilities).skip(1) {
            hardware[key] = describe(result);
        }
        let check = |check: &Check| json!({"name": check.name, "result": verdict_name(check.verdict), "detail": check.detail});
        json!({
            "schema": 1,
            "version": env!("CARGO_PKG_VERSION"),
            "cpu": {"vendor": cpu.vendor, "name": cpu.name, "family": cpu.family, "model": cpu.model, "stepping": cpu.stepping, "hypervisor": cpu.hypervisor},
            "kernel": self.machine.kernel,
            "hardware": hardware,
            "software": describe(software),
            "selftest": self.checks.as_ref().map(|checks| checks.iter().map(check).collect::<Vec<_>>()),
        })
    }
}
