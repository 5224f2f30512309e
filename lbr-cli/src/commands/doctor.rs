//! `lbr doctor`.

use std::io::{self, Write};

use lbr_core::Result;
use lbr_core::engine::detect;
use lbr_core::engine::detect::{Ability, Check, Machine, Verdict};
use serde_json::{Value, json};

use crate::shell::invocation::Invocation;
use crate::shell::output::{Format, OutputArgs};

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

struct Diagnosis {
    machine: Machine,
    abilities: [Result<()>; ABILITIES.len()],
    checks: Option<Vec<Check>>,
}

pub fn run(args: DoctorArgs, invocation: &mut Invocation) -> Result<()> {
    let mut outputs = args.output.open(&[Format::Text, Format::Json])?;
    let machine = Machine::detect();
    let abilities = ABILITIES.map(|(ability, ..)| machine.check(ability));
    let diagnosis = Diagnosis {
        checks: args.selftest.then(|| detect::self_test(&machine)),
        machine,
        abilities,
    };
    if diagnosis
        .checks
        .iter()
        .flatten()
        .any(|check| check.verdict == Verdict::Failed)
    {
        invocation.exit_with(SELFTEST_FAILED);
    }
    outputs.write(|output| match output.format() {
        Format::Text => diagnosis.write_text(output),
        _ => writeln!(output, "{}", diagnosis.to_json()),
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

impl Diagnosis {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_machine(out)?;
        writeln!(out)?;
        self.write_abilities(out)?;

        if let Some(checks) = &self.checks {
            writeln!(out, "\nself-test")?;
            for check in checks {
                let verdict = verdict_name(check.verdict);
                writeln!(out, "  {verdict:9}{:30}{}", check.name, check.detail)?;
            }
        }
        Ok(())
    }

    fn write_machine(&self, out: &mut impl Write) -> io::Result<()> {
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
        }
    }

    fn write_abilities(&self, out: &mut impl Write) -> io::Result<()> {
        let mut last_cause = None;
        for ((.., name), result) in ABILITIES.iter().zip(&self.abilities) {
            match result {
                Ok(()) => writeln!(out, "{name:20}yes")?,
                Err(why) if last_cause == Some(why.cause()) => {
                    writeln!(out, "{name:20}no, for the same reason")?
                }
                Err(why) => {
                    last_cause = Some(why.cause());
                    writeln!(out, "{name:20}no: {}", why.cause())?;
                    if let Some(remedy) = why.remedy() {
                        for step in remedy.split("; ") {
                            writeln!(out, "{:24}{step}", "")?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let [software, snapshots, sampling, ..] = &self.abilities;
        let cpu = &self.machine.cpu;
        let lbr = cpu.lbr.filter(|_| self.machine.depth().is_some());

        // The engine is of use if it can do anything, and sampling asks for the least.
        let mut hardware = ability_json(if snapshots.is_ok() {
            snapshots
        } else {
            sampling
        });
        hardware["depth"] = json!(self.machine.depth());
        hardware["kind"] = json!(lbr.map(|lbr| lbr.kind.to_string()));
        hardware["cycles"] = json!(lbr.map(|lbr| lbr.cycles));
        hardware["mispredicts"] = json!(lbr.map(|lbr| lbr.mispredicts));
        for ((_, key, _), result) in ABILITIES.iter().zip(&self.abilities).skip(1) {
            hardware[key] = ability_json(result);
        }

        let checks = self.checks.as_ref();
        let checks: Option<Vec<_>> = checks.map(|checks| checks.iter().map(check_json).collect());
        json!({
            "schema": 1,
            "version": env!("CARGO_PKG_VERSION"),
            "cpu": {
                "vendor": cpu.vendor,
                "name": cpu.name,
                "family": cpu.family,
                "model": cpu.model,
                "stepping": cpu.stepping,
                "hypervisor": cpu.hypervisor,
            },
            "kernel": self.machine.kernel,
            "hardware": hardware,
            "software": ability_json(software),
            "selftest": checks,
        })
    }
}

fn ability_json(result: &Result<()>) -> Value {
    let why = result.as_ref().err();
    json!({
        "usable": why.is_none(),
        "reason": why.map(|why| why.cause()),
        "remedy": why.and_then(|why| why.remedy()),
    })
}

fn check_json(check: &Check) -> Value {
    json!({"name": check.name, "result": verdict_name(check.verdict), "detail": check.detail})
}
