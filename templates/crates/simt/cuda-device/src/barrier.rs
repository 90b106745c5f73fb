//! Barriers in shared memory (mbarriers), named barriers, and the fences that asynchronous copies need.
//!
//! An mbarrier counts arrivals, and optionally bytes. When both counts are met its phase ends, the waiting threads go
//! on, and the counts start again. Arriving and waiting are separate steps.

mod managed;

pub use managed::*;

/// An mbarrier. It lives in shared memory: `static mut FULL: Barrier = Barrier::UNINIT;`
///
/// For several, use a `SharedArray<Barrier, N>` or dynamic shared memory.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Barrier(*const u8);

// SAFETY: the pointer is only a marker, and is never followed.
unsafe impl Send for Barrier {}
unsafe impl Sync for Barrier {}

unsafe extern "C" {
    static __rustkernel_barrier: u8;
}

impl Barrier {
    /// The initialiser of a `static mut`. The barrier is unusable until `mbarrier_init`.
    // An LLVM pass moves each static that holds only this marker to shared memory.
    pub const UNINIT: Self = Self(&raw const __rustkernel_barrier);
}

include!("barrier/instructions.rs");

/// Arrives at the barrier, for a thread that will not wait for this phase.
///
/// # Safety
/// `bar` must be an initialised barrier in this block's shared memory.
#[inline(always)]
pub unsafe fn mbarrier_arrive_no_complete(bar: *const Barrier) {
    unsafe { mbarrier_arrive(bar) };
}

/// Waits for the end of the phase in which `token` was returned.
///
/// # Safety
/// `bar` must be an initialised barrier in this block's shared memory, and `token` must be from its last two phases.
#[inline(always)]
pub unsafe fn mbarrier_wait(bar: *const Barrier, token: u64) {
    while !unsafe { mbarrier_test_wait(bar, token) } {}
}

/// Arrives at the barrier, and waits for the end of that phase.
///
/// # Safety
/// `bar` must be an initialised barrier in this block's shared memory.
#[inline(always)]
pub unsafe fn mbarrier_arrive_and_wait(bar: *const Barrier) {
    unsafe { mbarrier_wait(bar, mbarrier_arrive(bar)) }
}
