//! A handle to an mbarrier, whose type records whether the barrier is initialised.

use super::*;
use crate::thread::{sync_threads, threadIdx_x};
use core::marker::PhantomData;

/// The state of a `ManagedBarrier` before `init`.
pub struct Uninit;
/// The state of a `ManagedBarrier` that threads may arrive at and wait for.
pub struct Ready;
/// The state of a `ManagedBarrier` after `inval`.
pub struct Invalidated;

/// The kind of a `ManagedBarrier` that tracks TMA copies.
pub struct TmaBarrier;
/// The kind of a `ManagedBarrier` that tracks matrix multiplications.
pub struct MmaBarrier;
/// The kind of a `ManagedBarrier` that has any other purpose.
pub struct GeneralBarrier;

/// A handle to a barrier for TMA copies.
pub type TmaBarrierHandle<S> = ManagedBarrier<S, TmaBarrier>;
/// A handle to a barrier for matrix multiplications.
pub type MmaBarrierHandle<S> = ManagedBarrier<S, MmaBarrier>;
/// A handle to the barrier of the first of two buffers.
pub type TmaBarrier0<S> = ManagedBarrier<S, TmaBarrier, 0>;
/// A handle to the barrier of the second of two buffers.
pub type TmaBarrier1<S> = ManagedBarrier<S, TmaBarrier, 1>;

/// Identifies the phase in which a thread arrived.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct BarrierToken(u64);

impl BarrierToken {
    /// Wraps a token from `mbarrier_arrive`.
    pub const fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// Returns the token in the form that `mbarrier_wait` takes.
    pub const fn raw(self) -> u64 {
        self.0
    }
}

/// A handle to an mbarrier. `Kind` and `ID` only give different barriers different types.
pub struct ManagedBarrier<State, Kind, const ID: usize = 0>(*mut Barrier, PhantomData<(State, Kind)>);

// SAFETY: every thread of the block may use an mbarrier.
unsafe impl<State, Kind, const ID: usize> Send for ManagedBarrier<State, Kind, ID> {}

impl<Kind, const ID: usize> ManagedBarrier<Uninit, Kind, ID> {
    /// Returns a handle to a barrier in shared memory, such as `&raw mut FULL`.
    #[inline(always)]
    pub fn from_static(ptr: *mut Barrier) -> Self {
        Self(ptr, PhantomData)
    }

    /// Has thread 0 initialise the barrier for `count` arrivals, and synchronises the block. Needs sm_90.
    ///
    /// # Safety
    /// Every thread of the block must make this call.
    #[inline(always)]
    pub unsafe fn init(self, count: u32) -> ManagedBarrier<Ready, Kind, ID> {
        unsafe { self.init_by(count, 0) }
    }

    /// Does what `init` does, in the thread whose `threadIdx_x` is `init_thread`.
    ///
    /// # Safety
    /// Every thread of the block must make this call.
    #[inline(always)]
    pub unsafe fn init_by(self, count: u32, init_thread: u32) -> ManagedBarrier<Ready, Kind, ID> {
        if threadIdx_x() == init_thread {
            unsafe { mbarrier_init(self.0, count) };
            // TMA copies reach the barrier through the async proxy.
            unsafe { fence_proxy_async_shared_cta() };
        }
        sync_threads();
        ManagedBarrier(self.0, PhantomData)
    }
}

impl<Kind, const ID: usize> ManagedBarrier<Ready, Kind, ID> {
    /// Returns the barrier's address, for a TMA copy.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const Barrier {
        self.0
    }

    /// Arrives without waiting.
    #[inline(always)]
    pub fn arrive(&self) -> BarrierToken {
        BarrierToken(unsafe { mbarrier_arrive(self.0) })
    }

    /// Makes the current phase wait for `bytes` more bytes from TMA copies, and arrives.
    #[inline(always)]
    pub fn arrive_expect_tx(&self, bytes: u32) -> BarrierToken {
        BarrierToken(unsafe { mbarrier_arrive_expect_tx(self.0, 1, bytes) })
    }

    /// Waits for the end of the token's phase.
    #[inline(always)]
    pub fn wait(&self, token: BarrierToken) {
        unsafe { mbarrier_wait(self.0, token.0) }
    }

    /// Returns at once whether the token's phase has ended.
    #[inline(always)]
    pub fn test_wait(&self, token: BarrierToken) -> bool {
        unsafe { mbarrier_test_wait(self.0, token.0) }
    }

    /// Returns whether the token's phase has ended. It may first wait for a while.
    #[inline(always)]
    pub fn try_wait(&self, token: BarrierToken) -> bool {
        unsafe { mbarrier_try_wait(self.0, token.0) }
    }

    /// Returns whether the phase with this parity has ended. It may first wait for a while.
    #[inline(always)]
    pub fn try_wait_parity(&self, parity: u32) -> bool {
        unsafe { mbarrier_try_wait_parity(self.0, parity) }
    }

    /// Has thread 0 invalidate the barrier, and synchronises the block before and after.
    ///
    /// # Safety
    /// Every thread of the block must make this call, and no copy may still signal the barrier.
    #[inline(always)]
    pub unsafe fn inval(self) -> ManagedBarrier<Invalidated, Kind, ID> {
        unsafe { self.inval_by(0) }
    }

    /// Does what `inval` does, in the thread whose `threadIdx_x` is `inval_thread`.
    ///
    /// # Safety
    /// Every thread of the block must make this call, and no copy may still signal the barrier.
    #[inline(always)]
    pub unsafe fn inval_by(self, inval_thread: u32) -> ManagedBarrier<Invalidated, Kind, ID> {
        sync_threads();
        if threadIdx_x() == inval_thread {
            unsafe { mbarrier_inval(self.0) };
        }
        sync_threads();
        ManagedBarrier(self.0, PhantomData)
    }
}
