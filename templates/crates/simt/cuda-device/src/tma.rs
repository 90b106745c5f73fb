//! The Tensor Memory Accelerator, which copies a box of a tensor between global and shared memory. It needs sm_90.
//!
//! One thread starts a copy. A load signals an mbarrier with the bytes that it wrote, and stores are committed and
//! waited for in groups. Coordinates count elements, and `coord0` is along the innermost axis.

use crate::barrier::Barrier;

/// Describes a tensor, and the box that each copy moves. Make one in Python with `rk.tensor_map`.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct TmaDescriptor {
    _opaque: [u64; 16],
}

impl TmaDescriptor {
    /// A placeholder, which no copy can use.
    pub const UNINIT: Self = Self { _opaque: [0; 16] };
}

include!("tma/instructions.rs");

/// Points a descriptor at another tensor, with the fences that let this thread use it at once. Needs sm_90a.
///
/// # Safety
/// The descriptor must be in global memory, and no copy may be using it. The new tensor must have the same layout.
#[inline(always)]
pub unsafe fn replace_tma_global_address(tensor_map: *mut TmaDescriptor, new_address: *const u8) {
    unsafe { tensormap_replace_global_address(tensor_map, new_address) };
    fence_proxy_tensormap_generic_release_gpu();
    unsafe { fence_proxy_tensormap_generic_acquire_gpu(tensor_map) };
}
