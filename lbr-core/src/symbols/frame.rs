//! How to get from one stack frame to its caller's, whichever table said so.

use simple_frame_rs::SFrameSection;

use super::elf::Elf;

/// What the caller's registers are, in terms of the callee's.
#[derive(Debug, Clone, Copy)]
pub(super) struct FrameRule {
    /// The caller's stack pointer, unless it takes a register that we do not have.
    pub frame: Option<Sum>,
    /// The return address; the outermost frame has none.
    pub ip: Option<Sum>,
    /// The caller's frame pointer, if the callee has changed it.
    pub bp: Option<Sum>,
    /// The "caller" was interrupted by a signal, so `ip` is not just after a call.
    pub is_signal: bool,
}

/// A register plus a number, or with `load` the word at that address.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sum {
    pub base: Base,
    pub offset: i64,
    pub load: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Base {
    Zero,
    Sp,
    Bp,
    /// The value of [`FrameRule::frame`].
    Frame,
}

impl Sum {
    pub fn new(base: Base, offset: i64) -> Self {
        Self {
            base,
            offset,
            load: false,
        }
    }

    pub fn loaded(self) -> Self {
        Self { load: true, ..self }
    }
}

impl FrameRule {
    fn new(base: Base, size: i64, saved_bp: Option<i64>) -> Self {
        let saved = |offset| Sum::new(Base::Frame, offset).loaded();
        Self {
            frame: Some(Sum::new(base, size)),
            ip: Some(saved(-8)),
            bp: saved_bp.map(saved),
            is_signal: false,
        }
    }

    /// At a function's first instruction and at its `ret`.
    pub fn frameless() -> Self {
        Self::new(Base::Sp, 8, None)
    }

    pub fn by_frame_pointer() -> Self {
        Self::new(Base::Bp, 16, Some(-16))
    }

    pub fn by_sframe(elf: &Elf, address: u64) -> Option<Self> {
        let (start, bytes) = elf.section(".sframe")?;
        let section = SFrameSection::from(&bytes, start).ok()?;
        let row = section
            .find_fde(address)
            .ok()??
            .find_fre(&section, address)
            .ok()??;
        let base = if row.get_cfa_base_reg_id() == 0 {
            Base::Bp
        } else {
            Base::Sp
        };
        Some(Self::new(
            base,
            row.get_cfa_offset(&section).ok()??.into(),
            row.get_fp_offset(&section).ok()?.map(i64::from),
        ))
    }
}
