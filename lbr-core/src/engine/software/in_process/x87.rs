//! The x87 instruction pointer that a capture leaves behind, which the program may read afterwards.

use std::arch::asm;

use crate::engine::software::area::ThreadSlots;

/// The pointer's index among the words that `fxsave64` stores, and among the half words that
/// `fnstenv` does (Intel SDM vol. 1, table 10-2 and figure 8-9).
const IN_STATE: usize = 1;
const IN_ENVIRONMENT: usize = 3;

#[repr(align(16))]
struct FxsaveArea([u64; 64]);

/// If the x87 unit remembers an instruction in the cache, makes it remember the program's own.
#[inline]
pub(super) fn correct_live_pointer(slots: &mut ThreadSlots) {
    if slots.x87_copy != 0 {
        replace_pointer(slots.x87_copy, slots.x87_own);
        slots.x87_copy = 0;
        slots.x87_own = 0;
    }
}

#[cold]
fn replace_pointer(copy: u64, own: u64) {
    let (mut state, mut environment) = (FxsaveArea([0; 64]), [0u32; 7]);
    // SAFETY: the buffers have the sizes that the instructions need, and all but the pointer is put
    // back as it was. The compiler keeps no value in a register that a call may change.
    unsafe {
        asm!("fxsave64 [{}]", in(reg) &raw mut state, clobber_abi("C"));
        if state.0[IN_STATE] == copy {
            state.0[IN_STATE] = own;
            asm!("fxrstor64 [{}]", in(reg) &raw const state, clobber_abi("C"));
            return;
        }

        // AMD's `fxsave` hides the pointer unless an exception is pending, but `fnstenv` shows half
        // of it.
        asm!("fnstenv [{}]", in(reg) &raw mut environment);
        if environment[IN_ENVIRONMENT] == copy as u32 {
            environment[IN_ENVIRONMENT] = own as u32;
        }
        asm!("fldenv [{}]", in(reg) &raw const environment);
    }
}
