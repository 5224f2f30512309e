//! When a case gets another boot: only after its check has named a [`Disturbance`].

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// A case that is disturbed on this many boots fails.
const MOST_BOOTS: usize = 5;

/// What can spoil a hardware history by chance, in the emulator as on silicon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disturbance {
    ContextSwitch,
    Interrupt,
}

impl Disturbance {
    /// Ends the running check, and asks for another boot.
    pub fn ask_for_another_boot(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ContextSwitch => "a context switch wiped the history",
            Self::Interrupt => "an interrupt overwrote the history",
        })
    }
}

/// How the check of one case ended, on one boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CaseResult {
    Passed,
    Disturbed(Disturbance),
    Failed,
}

impl CaseResult {
    pub fn of(check: impl FnOnce()) -> Self {
        match catch_unwind(AssertUnwindSafe(check)) {
            Ok(()) => Self::Passed,
            Err(payload) => match payload.downcast::<Disturbance>() {
                Ok(disturbance) => Self::Disturbed(*disturbance),
                Err(_) => Self::Failed,
            },
        }
    }
}

/// Boots until each of the `cases` has passed. `boot` gives a result for each name that it gets,
/// and `report` gets a line for each disturbance.
pub fn until_undisturbed<'a>(
    mut cases: Vec<&'a str>,
    mut boot: impl FnMut(&[&'a str]) -> Vec<CaseResult>,
    mut report: impl FnMut(String),
) -> Result<(), String> {
    for number in 1..=MOST_BOOTS {
        let results = boot(&cases);
        assert_eq!(results.len(), cases.len());

        let (mut failed, mut disturbed) = (Vec::new(), Vec::new());
        for (name, result) in cases.into_iter().zip(results) {
            match result {
                CaseResult::Passed => {}
                CaseResult::Failed => failed.push(name),
                CaseResult::Disturbed(disturbance) => {
                    report(format!("boot {number}, `{name}`: {disturbance}"));
                    disturbed.push(name);
                }
            }
        }

        if !failed.is_empty() {
            return Err(format!("{failed:?} failed"));
        }
        if disturbed.is_empty() {
            return Ok(());
        }
        cases = disturbed;
    }
    Err(format!("{cases:?} were disturbed on {MOST_BOOTS} boots"))
}

mod tests {
    use super::CaseResult::{Disturbed, Failed, Passed};
    use super::*;

    const INTERRUPTED: CaseResult = Disturbed(Disturbance::Interrupt);

    /// Runs the cases `a` and `b` with these results. Also returns the cases of each boot, and the
    /// reports.
    fn run(results: &[&[CaseResult]]) -> (Result<(), String>, Vec<String>, Vec<String>) {
        let (mut boots, mut reports) = (Vec::new(), Vec::new());
        let boot = |cases: &[&str]| {
            boots.push(cases.concat());
            results[boots.len() - 1].to_vec()
        };
        let ending = until_undisturbed(vec!["a", "b"], boot, |line| reports.push(line));
        (ending, boots, reports)
    }

    #[test]
    fn a_panic_is_a_failure_whatever_it_says() {
        assert_eq!(CaseResult::of(|| {}), Passed);
        assert_eq!(
            CaseResult::of(|| Disturbance::Interrupt.ask_for_another_boot()),
            INTERRUPTED
        );
        assert_eq!(
            CaseResult::of(|| panic!("{}", Disturbance::Interrupt)),
            Failed
        );
    }

    #[test]
    fn only_the_disturbed_case_runs_again() {
        let (ending, boots, reports) = run(&[&[Passed, INTERRUPTED], &[Passed]]);
        assert_eq!(ending, Ok(()));
        assert_eq!(boots, ["ab", "b"]);
        assert_eq!(reports, ["boot 1, `b`: an interrupt overwrote the history"]);
    }

    #[test]
    fn a_failure_gets_no_second_boot() {
        let (ending, boots, _) = run(&[&[Failed, INTERRUPTED], &[Passed, Passed]]);
        assert_eq!(ending.unwrap_err(), r#"["a"] failed"#);
        assert_eq!(boots, ["ab"]);
    }

    #[test]
    fn a_case_that_is_always_disturbed_fails() {
        let (ending, boots, _) = run(&[&[INTERRUPTED; 2][..]; MOST_BOOTS]);
        assert!(ending.unwrap_err().contains("were disturbed"));
        assert_eq!(boots.len(), MOST_BOOTS);
    }
}
