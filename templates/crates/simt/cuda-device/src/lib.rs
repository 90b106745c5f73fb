//! cuda-oxide's `cuda_device` API, for rustc's own NVPTX target.
//!
//! Launches are checked in Python before they start, and this crate relies on those checks.
#![no_std]
#![feature(asm_experimental_arch, core_intrinsics, f16, link_llvm_intrinsics, specialization)]
#![allow(incomplete_features, internal_features)]

// Linking this crate gives a `#![no_std]` cell the float methods too.
extern crate device_std;

/// Defines functions that each call one of LLVM's NVVM intrinsics.
macro_rules! intrinsics {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $ty:ty),*) $(-> $result:ty)? = $llvm:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($($arg: $ty),*) $(-> $result)? {
            unsafe extern "C" {
                #[link_name = concat!("llvm.nvvm.", $llvm)]
                safe fn intrinsic($($arg: $ty),*) $(-> $result)?;
            }
            intrinsic($($arg),*)
        }
    )*};
}

#[doc(hidden)]
pub mod abi;
pub mod access;
#[doc(hidden)]
pub mod addresses;
pub mod async_copy;
pub mod atomic;
pub mod barrier;
pub mod bf16;
pub mod bf16x2;
pub mod cluster;
pub mod config;
pub mod constant;
pub mod convert;
pub mod cooperative_groups;
pub mod cusimd;
pub mod debug;
pub mod disjoint;
pub mod dotprod;
pub mod f16;
pub mod f16x2;
pub mod f32x2;
pub mod fence;
pub mod float;
pub mod grid;
pub mod i16x2;
pub mod int;
#[doc(hidden)]
pub mod markers;
pub mod mma_frag;
pub mod prmt;
pub mod ptx;
pub mod shared;
pub mod swizzle;
pub mod tcgen05;
pub mod thread;
pub mod tma;
pub mod uniform;
pub mod vector;
#[doc(hidden)]
pub mod verified;
pub mod view;
pub mod warp;
pub mod wgmma;
pub mod wmma;

pub use barrier::{
    Barrier, BarrierToken, GeneralBarrier, Invalidated, ManagedBarrier, MmaBarrier, MmaBarrierHandle, Ready,
    TmaBarrier, TmaBarrier0, TmaBarrier1, TmaBarrierHandle, Uninit,
};
pub use constant::{ConstantMemory, ConstantMemoryValue};
pub use cuda_device_macros::{
    cluster_launch, constant, convergent, cooperative_launch, cuda_module, device, gpu_printf, kernel, launch_bounds,
    launch_contract, ptx_asm, pure, readonly, verify,
};
pub use cusimd::{CuSimd, Float2, Float4, TmemRegs4, TmemRegs32};
pub use disjoint::{DisjointSlice, SpaceLayout};
pub use fence::*;
pub use shared::{DynamicSharedArray, SharedArray};
pub use thread::*;
pub use tma::TmaDescriptor;
pub use uniform::Uniform;
pub use view::*;
