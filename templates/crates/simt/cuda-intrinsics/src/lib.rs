//! cuda-oxide's `cuda_intrinsics` API: the one-instruction functions of `cuda_device`, under their low-level names.
//!
//! Barriers are `u64` here, and TMA descriptors are bytes.
#![no_std]
#![feature(asm_experimental_arch, link_llvm_intrinsics)]
#![allow(internal_features)]

use cuda_device::addresses;
use cuda_device_macros::instructions;

pub use cuda_device::{bf16, bf16x2, dotprod, f16, f16x2, f32x2, fence, float, i16x2, int, prmt};

/// Defines functions that call `cuda_device`'s of the same name. cuda-oxide makes them `unsafe` in this crate.
macro_rules! unsafe_versions {
    ($module:ident: $($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?),* $(,)?) => {$(
        #[doc = concat!("Does what `cuda_device::", stringify!($module), "::", stringify!($name), "` does.")]
        ///
        /// # Safety
        /// Every participating thread must make the call.
        #[inline(always)]
        pub unsafe fn $name($($argument: $ty),*) $(-> $result)? {
            cuda_device::$module::$name($($argument),*)
        }
    )*};
}

pub mod matrix;
pub mod sreg;
pub mod warp;

/// Copies from global to shared memory that run while the thread goes on.
pub mod async_copy {
    type Barrier = u64;
    include!("../../cuda-device/src/async_copy/instructions.rs");
}

/// Atomic additions to pairs of 16-bit floats.
pub mod atomic {
    pub use cuda_device::atomic::{atom_add_bf16x2, atom_add_f16x2};
}

/// mbarriers, named barriers and proxy fences.
pub mod barrier {
    type Barrier = u64;
    include!("../../cuda-device/src/barrier/instructions.rs");
}

/// A cluster's barrier and its distributed shared memory.
pub mod cluster {
    pub use cuda_device::cluster::{
        barrier_cluster_arrive, barrier_cluster_arrive_aligned, barrier_cluster_arrive_relaxed,
        barrier_cluster_arrive_relaxed_aligned, barrier_cluster_wait, barrier_cluster_wait_aligned, dsmem_read_u32,
    };

    /// Returns a pointer to the same place in the shared memory of the block with `target_rank`. Needs sm_90.
    ///
    /// # Safety
    /// `local_ptr` must point into shared memory. The other block must be running whenever the result is used.
    #[inline(always)]
    pub unsafe fn map_shared_rank(local_ptr: *const u8, target_rank: u32) -> *const u8 {
        unsafe { cuda_device::cluster::map_shared_rank(local_ptr, target_rank) }
    }
}

/// Conversions between `f32` and the narrow floats.
pub mod convert {
    // This name hides `cuda_device`'s function of the same name, which converts the other way.
    pub use cuda_device::convert::cvt_bf16x2_f32 as cvt_f32x2_bf16x2;
    pub use cuda_device::convert::*;
}

/// Clocks, traps and profiler events.
pub mod debug {
    pub use cuda_device::debug::{breakpoint, clock, clock64, globaltimer, trap};

    super::instructions! {
        /// Counts an event for a profiler.
        pub fn pmevent(#[immediate(0..=15)] event: u32) = "pmevent $event";
    }
}

/// A cooperative launch's workspace, and dependencies between launches.
pub mod grid {
    pub use cuda_device::grid::dependency::{
        trigger_dependents as grid_dependency_launch_dependents, wait as grid_dependency_wait,
    };
    pub use cuda_device::grid::{envreg1, envreg2};
}

/// The sizes of shared memory.
pub mod shared {
    pub use cuda_device::shared::{dynamic_smem_size, total_smem_size};
}

/// A block's barrier and registers, and where it runs.
pub mod thread {
    pub use cuda_device::thread::{gridid, nsmid, smid};

    unsafe_versions!(thread: sync_threads());

    super::instructions! {
        //! Needs sm_90a.
        //!
        //! # Safety
        //! Every thread of the warpgroup must make the same call. `count` must be a multiple of 8.

        /// Raises each thread's registers to `count`, and waits until other warpgroups have released that many.
        pub unsafe fn setmaxnreg_inc(#[immediate(24..=256, 8)] count: u32) = "setmaxnreg.inc.sync.aligned.u32 $count";
        /// Lowers each thread's registers to `count`, and releases the rest to the block's other warpgroups.
        pub unsafe fn setmaxnreg_dec(#[immediate(24..=256, 8)] count: u32) = "setmaxnreg.dec.sync.aligned.u32 $count";
    }
}

/// The Tensor Memory Accelerator's copies.
pub mod tma {
    type Barrier = u64;
    type TmaDescriptor = u8;
    include!("../../cuda-device/src/tma/instructions.rs");
}

/// The fence, the commit and the wait of a warpgroup's multiplications.
pub mod wgmma {
    unsafe_versions!(wgmma: wgmma_fence(), wgmma_commit_group());

    super::instructions! {
        //! Needs sm_90a.
        //!
        //! # Safety
        //! All four warps of the warpgroup must make the call.

        /// Waits until only the newest `max_pending` committed groups may be unfinished.
        pub unsafe fn wgmma_wait_group(#[immediate(0..=7)] max_pending: u64)
            = "wgmma.wait_group.sync.aligned $max_pending";
    }
}
