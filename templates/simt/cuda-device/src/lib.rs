//! cuda-oxide's `cuda_device` API, for rustc's own NVPTX target.
//!
//! Launches are checked in Python before they start, and this crate relies on those checks.
#![no_std]
#![feature(link_llvm_intrinsics, specialization)]
#![allow(incomplete_features, internal_features)]

// Linking it gives a `#![no_std]` cell the float methods too.
extern crate device_std;

#[doc(hidden)]
pub mod abi;
pub mod disjoint;
pub mod shared;
pub mod thread;

pub use cuda_device_macros::*;
pub use disjoint::{DisjointSlice, SpaceLayout};
pub use shared::SharedArray;
pub use thread::*;
