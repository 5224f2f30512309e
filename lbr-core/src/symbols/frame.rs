//! How to get from one stack frame to its caller's, whichever table said so.

use simple_frame_rs::SFrameSection;

use super::elf::ElfFile;

/// The size of a return address or of a saved register.
const WORD: i64 = 8;
/// SFrame's number for the frame pointer, as the base of a frame (`SFRAME_BASE_REG_FP` in
/// `sframe.h`).
const SFRAME_BASE_FP: u8 = 0;

/// What the caller's registers are, in terms of the callee's.
#[derive(Debug, Clone, Copy)]
pub(super) struct FrameRule {
    /// The caller's stack pointer, unless it takes a register that we do not have.
    pub frame: Option<RegisterSum>,
    /// The return address; the outermost frame has none.
    pub ip: Option<RegisterSum>,
    /// The caller's frame pointer, if the callee has changed it.
    pub bp: Option<RegisterSum>,
    /// The "caller" was interrupted by a signal, so `ip` is not just after a call.
    pub is_signal: bool,
}

/// A register plus a number, or with `load` the word at that address.
#[derive(Debug, Clone, Copy)]
pub(super) struct RegisterSum {
    pub base: BaseRegister,
    pub offset: i64,
    pub load: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum BaseRegister {
    Zero,
    Sp,
    Bp,
    /// The value of [`FrameRule::frame`].
    Frame,
}

impl RegisterSum {
    pub fn new(base: BaseRegister, offset: i64) -> Self {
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
    /// A frame that ends `size` bytes above `base`, with the return address as its last word.
    fn new(base: BaseRegister, size: i64, saved_bp: Option<i64>) -> Self {
        let saved = |offset| RegisterSum::new(BaseRegister::Frame, offset).loaded();
        Self {
            frame: Some(RegisterSum::new(base, size)),
            ip: Some(saved(-WORD)),
            bp: saved_bp.map(saved),
            is_signal: false,
        }
    }

    /// At a function's first instruction and at its `ret`.
    pub fn frameless() -> Self {
        Self::new(BaseRegister::Sp, WORD, None)
    }

    /// After `push rbp; mov rbp, rsp`.
    pub fn by_frame_pointer() -> Self {
        Self::new(BaseRegister::Bp, 2 * WORD, Some(-2 * WORD))
    }

    pub fn by_sframe(elf: &ElfFile, address: u64) -> Option<Self> {
        let (start, bytes) = elf.section(".sframe")?;
        let section = SFrameSection::from(&bytes, start).ok()?;
        let function = section.find_fde(address).ok()??;
        let row = function.find_fre(&section, address).ok()??;

        let base = if row.get_cfa_base_reg_id() == SFRAME_BASE_FP {
            BaseRegister::Bp
        } else {
            BaseRegister::Sp
        };
        Some(Self::new(
            base,
            row.get_cfa_offset(&section).ok()??.into(),
            row.get_fp_offset(&section).ok()?.map(i64::from),
        ))
    }
}
