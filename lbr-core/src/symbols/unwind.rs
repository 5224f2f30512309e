//! Turns a copy of a thread's stack into return addresses.
//!
//! The framehop crate is no substitute: it reads no SFrame, and knows nothing of signal frames.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Symbolizer;
use super::frame::{BaseRegister, FrameRule, RegisterSum};
use crate::Result;
use crate::base::bytes::ByteReader;
use crate::model::{Address, Event, ModuleId, Place, RuntimeAddress, Sink, Snapshot, StackCopy};

const MOST_FRAMES: usize = 1024;
/// Bounds the memory for rules, and for the frames of the stacks that are shared.
const MOST_REMEMBERED: usize = 1 << 18;

/// Turns [`Snapshot::stack_copy`] into frames of [`Snapshot::stack`]. Equal stacks share one
/// allocation.
///
/// It unwinds by `.eh_frame`, else by SFrame, else by frame pointers.
#[derive(Debug)]
pub struct Unwinder {
    symbols: Symbolizer,
    rules: HashMap<Place, Option<FrameRule>>,
    stacks: HashSet<Arc<[Address]>>,
    frames_held: usize,
    /// Hits within one system call share a copy.
    last: Option<(Arc<StackCopy>, Vec<Address>)>,
    cut_short: u64,
}

#[derive(Clone, Copy)]
struct FrameRegisters {
    ip: u64,
    sp: u64,
    bp: u64,
}

impl Unwinder {
    /// An unwinder for the code that `symbols` knows.
    pub fn new(symbols: &Symbolizer) -> Self {
        Self {
            symbols: symbols.clone(),
            rules: HashMap::default(),
            stacks: HashSet::default(),
            frames_held: 0,
            last: None,
            cut_short: 0,
        }
    }

    /// Adds the frames in the snapshot's copy of the stack, if it has one, to those that it has,
    /// and drops the copy.
    pub fn unwind(&mut self, snapshot: &mut Snapshot) {
        if let Some(copy) = snapshot.stack_copy.take() {
            snapshot.stack = Some(self.continued(snapshot.stack.as_deref(), copy));
        }
        if let Some(lead_up) = &mut snapshot.lead_up
            && let Some(copy) = lead_up.stack_copy.take()
        {
            // Nobody asked for this one, so it is no loss if it is cut short.
            let cut_short = self.cut_short;
            lead_up.stack = Some(self.continued(lead_up.stack.as_deref(), copy));
            self.cut_short = cut_short;
        }
    }

    /// The `inner` frames, and then those in `copy`.
    fn continued(&mut self, inner: Option<&[Address]>, copy: Arc<StackCopy>) -> Arc<[Address]> {
        let frames = match self.last.take() {
            Some((last, frames)) if Arc::ptr_eq(&last, &copy) => frames,
            _ => self.frames(&copy),
        };
        let stack = [inner.unwrap_or_default(), &frames].concat();
        self.last = Some((copy, frames));
        self.intern(stack)
    }

    /// A sink that unwinds each snapshot on its way to `next`.
    pub fn before<'a>(&'a mut self, next: &'a mut dyn Sink) -> impl Sink + 'a {
        move |event: Event<'_>| -> Result<()> {
            let snapshot = match event {
                Event::Snapshot(snapshot) if has_copy(snapshot) => snapshot,
                _ => return next.event(event),
            };
            let mut snapshot = snapshot.clone();
            self.unwind(&mut snapshot);
            next.event(Event::Snapshot(&snapshot))
        }
    }

    /// How many stacks could not be followed to their outermost frame, being too deep or damaged.
    pub fn cut_short(&self) -> u64 {
        self.cut_short
    }

    fn intern(&mut self, stack: Vec<Address>) -> Arc<[Address]> {
        if let Some(known) = self.stacks.get(&*stack) {
            return known.clone();
        }
        self.frames_held += stack.len();
        if self.frames_held > MOST_REMEMBERED {
            self.stacks.clear();
            self.frames_held = stack.len();
        }
        let stack = Arc::<[Address]>::from(stack);
        self.stacks.insert(stack.clone());
        stack
    }

    fn frames(&mut self, copy: &StackCopy) -> Vec<Address> {
        let mut registers = FrameRegisters {
            ip: copy.ip,
            sp: copy.sp,
            bp: copy.bp,
        };
        let mut frames = vec![copy.space.locate(RuntimeAddress(copy.ip))];
        let mut after_call = false;
        while frames.len() < MOST_FRAMES {
            // A call may be a function's last instruction, so the rule is that of the byte before a
            // return address.
            let ip = registers.ip.wrapping_sub(after_call.into());
            let place = copy.space.locate(RuntimeAddress(ip)).place;
            let rule = match self.rule(place) {
                Some(FrameRule { ip: None, .. }) => return frames,
                Some(rule) => rule,
                None if !after_call && self.has_no_frame(place) => FrameRule::frameless(),
                // By convention the outermost frame pointer is 0.
                None if registers.bp == 0 => return frames,
                None => FrameRule::by_frame_pointer(),
            };
            let Some(caller) = step(rule, registers, copy) else {
                break;
            };

            // Only a signal can have arrived at a wild address; any other is not a return address.
            let address = copy.space.locate(RuntimeAddress(caller.ip));
            if !rule.is_signal
                && (address.place.module == ModuleId::UNMAPPED || caller.sp <= registers.sp)
            {
                if caller.ip != 0 {
                    self.cut_short += 1;
                }
                return frames;
            }
            frames.push(address);
            registers = caller;
            after_call = !rule.is_signal;
        }
        self.cut_short += 1;
        frames
    }

    fn rule(&mut self, place: Place) -> Option<FrameRule> {
        if self.rules.len() >= MOST_REMEMBERED {
            self.rules.clear();
        }
        *self.rules.entry(place).or_insert_with(|| {
            let image = self.symbols.image(place.module)?;
            let address = image.address_of(place.offset.0)?;
            // SFrame cannot describe a signal's frame or mark the outermost one, so it comes
            // second.
            image
                .binary
                .eh_frame()
                .rule(address)
                .or_else(|| FrameRule::by_sframe(&image.binary.elf, address))
        })
    }

    /// Whether the return address is on top: after a wild call, at a function's start, or at its
    /// `ret`.
    fn has_no_frame(&self, place: Place) -> bool {
        const RET: u8 = 0xc3;
        let offset = place.offset.0;
        place.module == ModuleId::UNMAPPED
            || self
                .symbols
                .function_at(place)
                .is_some_and(|function| function.entry == place)
            || self
                .symbols
                .code(place.module, offset..offset.saturating_add(1))
                .is_some_and(|code| code == [RET])
    }
}

fn has_copy(snapshot: &Snapshot) -> bool {
    let lead_up = snapshot.lead_up.as_ref();
    snapshot.stack_copy.is_some() || lead_up.is_some_and(|lead_up| lead_up.stack_copy.is_some())
}

/// The caller's registers, if all that `rule` reads is in the copy.
fn step(rule: FrameRule, registers: FrameRegisters, copy: &StackCopy) -> Option<FrameRegisters> {
    let value = |sum: RegisterSum, frame: u64| {
        let base = match sum.base {
            BaseRegister::Zero => 0,
            BaseRegister::Sp => registers.sp,
            BaseRegister::Bp => registers.bp,
            BaseRegister::Frame => frame,
        };
        let address = base.wrapping_add_signed(sum.offset);
        if !sum.load {
            return Some(address);
        }
        let offset = usize::try_from(address.checked_sub(copy.sp)?).ok()?;
        ByteReader(&copy.bytes).at(offset).u64()
    };

    let sp = value(rule.frame?, 0)?;
    // In an epilogue the tables still name the slot that the frame pointer was popped from, below
    // the copy.
    let bp = rule
        .bp
        .and_then(|saved| value(saved, sp))
        .unwrap_or(registers.bp);
    Some(FrameRegisters {
        ip: value(rule.ip?, sp)?,
        sp,
        bp,
    })
}
