//! The triggers that are no place in the code: system calls, output, signals, panics and exits.

use std::sync::Arc;

use super::MOST_LISTED;
use super::equipping::SiteEquipment;
use super::names::Unbound;
use crate::base::{list, matches_glob, near_matches};
use crate::engine::{Site, SiteKind, Symptom, SymptomKind};
use crate::model::{ModuleId, Place, signal_name};
use crate::values::{Prototype, system};

/// The system calls that write a program's bytes to a descriptor.
const WRITING_CALLS: [&str; 8] = [
    "write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg", "sendmmsg",
];

/// A function of a runtime that a symptom passes through.
#[derive(Debug)]
pub(super) struct RuntimeHook {
    pub function: &'static str,
    /// What its hits are called.
    pub name: &'static str,
    /// Whether its parameters say anything to a person.
    pub shows_values: bool,
}

const fn hook(function: &'static str, name: &'static str, shows_values: bool) -> RuntimeHook {
    RuntimeHook {
        function,
        name,
        shows_values,
    }
}

/// Each comes before anything is printed or unwound.
pub(super) const PANIC_HOOKS: &[RuntimeHook] = &[
    // Rust has called it both.
    hook("std::panicking::rust_panic_with_hook", "panic", false),
    hook("std::panicking::panic_with_hook", "panic", false),
    hook("runtime.gopanic", "panic", false),
    hook("runtime.throw", "fatal error", true),
    hook("runtime.fatal", "fatal error", true),
    hook("::__cxa_throw", "throw", true),
    hook("::__assert_fail", "failed assert", true),
    hook("::__assert_perror_fail", "failed assert", false),
    hook("std::__glibcxx_assert_fail", "failed assert", false),
];

/// Each comes before the handlers that `atexit` has registered. A program that calls neither is
/// caught at its system call.
pub(super) const EXIT_HOOKS: &[RuntimeHook] = &[
    hook("::exit", "exit", true),
    hook("::quick_exit", "exit", true),
];

/// A symptom as the user wrote it.
#[derive(Debug, Clone)]
pub(super) enum SymptomName {
    /// Those that a name or a glob means.
    SystemCalls(Vec<(i64, &'static str)>),
    Output(Arc<[u8]>),
    Signal(i32),
    Exit,
}

impl SymptomName {
    pub fn system_calls(pattern: &str) -> Result<Self, String> {
        let pattern = pattern.trim_matches(['\'', '"']);
        let pattern = pattern.strip_prefix("SYS_").unwrap_or(pattern);
        let is_meant = |&(number, name): &(i64, &str)| {
            matches_glob(pattern.as_bytes(), name.as_bytes()) || pattern.parse() == Ok(number)
        };
        let meant: Vec<_> = system::system_calls().filter(is_meant).collect();
        if !meant.is_empty() {
            return Ok(Self::SystemCalls(meant));
        }

        let near = near_matches(pattern, system::system_calls().map(|(_, name)| name));
        Err(match near.is_empty() {
            true => "names no system call of x86-64 Linux".into(),
            false => format!(
                "names no system call; did you mean {}?",
                list(&near, MOST_LISTED)
            ),
        })
    }

    pub fn can_return(&self) -> bool {
        matches!(self, Self::SystemCalls(_) | Self::Output(_))
    }

    /// Of several system calls, those that lack what the condition needs are left out. It fails if
    /// that leaves none.
    pub fn equipped(
        &self,
        written: &str,
        equipment: &mut SiteEquipment,
    ) -> Result<Vec<Symptom>, Unbound> {
        let mut wanted = Vec::new();
        let mut add_call = |kind, name: &str, call: &str, prototype| {
            wanted.push((kind, name.to_owned(), Some(Arc::from(call)), prototype));
        };
        match self {
            Self::SystemCalls(calls) => {
                for &(number, call) in calls {
                    let name = format!("syscall:{call}");
                    let prototype = system::system_call(call);
                    add_call(SymptomKind::SystemCall(number), &name, call, prototype);
                }
            }
            Self::Output(text) => {
                let calls = system::system_calls().filter(|(_, call)| WRITING_CALLS.contains(call));
                for (number, call) in calls {
                    let kind = SymptomKind::Output(number, text.clone());
                    add_call(kind, written, call, system::writing_call(call));
                }
            }
            Self::Exit => {
                let mut calls = system::system_calls();
                let (number, call) = calls
                    .find(|&(_, call)| call == "exit_group")
                    .unwrap_or_default();
                let kind = SymptomKind::SystemCall(number);
                add_call(kind, "exit", "exit", system::system_call(call));
            }
            Self::Signal(signal) => {
                let (kind, name) = (SymptomKind::Signal(*signal), signal_name(*signal));
                let name = format!("signal:{}", name.trim_start_matches("signal "));
                wanted.push((kind, name, None, system::signal_arrival()));
            }
        }

        let (mut symptoms, mut first_misfit) = (Vec::new(), None);
        for (kind, name, function, prototype) in wanted {
            let mut site = site_without_code(name, function.is_some());
            site.once_for_each_process = matches!(self, Self::Exit);
            match equipment.equip(&mut site, function, prototype) {
                Ok(()) => symptoms.push(Symptom { kind, site }),
                Err(why) => _ = first_misfit.get_or_insert(why),
            }
        }
        match first_misfit {
            Some(why) if symptoms.is_empty() => Err(why),
            _ => Ok(symptoms),
        }
    }
}

impl RuntimeHook {
    /// What is read at it, where debug information has given `declared`.
    pub fn prototype(&self, declared: Prototype) -> Prototype {
        match self.function {
            "::__cxa_throw" => system::cpp_throw(),
            _ if self.shows_values => declared,
            _ => Prototype::of_signature(Some(Default::default())),
        }
    }
}

/// One whose hits have arguments if it `is_call`.
pub(super) fn site_without_code(name: String, is_call: bool) -> Site {
    let kind = if is_call {
        SiteKind::Entry
    } else {
        SiteKind::Inside
    };
    Site::new(Place::new(ModuleId::UNMAPPED, 0), name, kind)
}
