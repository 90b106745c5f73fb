//! The barrier across a whole grid, and dependencies between launches.

use crate::atomic::{AtomicOrdering, DeviceAtomicU32};
use crate::thread::*;
use cuda_device_macros::instructions;

instructions! {
    #![options(pure, nomem)]

    /// Returns the high half of the address of a cooperative launch's workspace, which the driver provides.
    pub fn envreg1() -> u32 = "mov.b32 $result, %envreg1";
    /// Returns the low half of the address of a cooperative launch's workspace, which the driver provides.
    pub fn envreg2() -> u32 = "mov.b32 $result, %envreg2";
}

/// Waits until every thread of the grid has reached this barrier, and makes their writes visible.
///
/// The kernel needs `#[cooperative_launch]`.
#[inline(always)]
pub fn sync() {
    const PHASE: u32 = 1 << 31;
    let workspace = (u64::from(envreg1()) << 32 | u64::from(envreg2())) as *mut u32;
    assert!(!workspace.is_null(), "a grid-wide barrier needs #[cooperative_launch] on its kernel");
    sync_threads();
    if (threadIdx_x(), threadIdx_y(), threadIdx_z()) == (0, 0, 0) {
        // The workspace's second word is the counter. The blocks' shares add up to `PHASE`, so the last arrival flips
        // the top bit, and leaves the other bits ready for the next barrier.
        let counter = unsafe { DeviceAtomicU32::from_ptr(workspace.add(1)) };
        let other_blocks = gridDim_x() * gridDim_y() * gridDim_z() - 1;
        let share = if (blockIdx_x(), blockIdx_y(), blockIdx_z()) == (0, 0, 0) { PHASE - other_blocks } else { 1 };
        let phase = counter.fetch_add(share, AtomicOrdering::Release) & PHASE;
        while counter.load(AtomicOrdering::Acquire) & PHASE == phase {}
    }
    sync_threads();
}

/// Lets a launch start before the one ahead of it in the stream has ended (programmatic dependent launch).
pub mod dependency {
    super::instructions! {
        //! Needs sm_90.
        //!
        //! # Safety
        //! A dependent launch must call `wait` before it reads what the earlier launch wrote.

        /// Allows dependent launches to start, once every block has called this or ended.
        pub unsafe fn trigger_dependents() = "griddepcontrol.launch_dependents";
        /// Waits until the launches that this one depends on have ended, and their writes are visible.
        pub unsafe fn wait() = "griddepcontrol.wait";
    }
}
