//! What a cell sees as `std`: all of `core`, the float methods that `core` lacks, and `dbg!`.
//!
//! cuda-oxide compiles ordinary `std` crates, so its kernels call `x.exp()` and have no `#![no_std]`.
#![no_std]
#![feature(core_intrinsics, f16, rustc_attrs, staged_api)]
#![allow(internal_features)]
// With stability attributes, a method that `std` has behind a feature is behind the same feature here.
#![stable(feature = "rust1", since = "1.0.0")]

#[stable(feature = "rust1", since = "1.0.0")]
pub use core::*;

#[doc(hidden)]
#[stable(feature = "rust1", since = "1.0.0")]
pub mod debugging;
mod library;
mod maths;

/// The names that every module has in scope.
#[stable(feature = "rust1", since = "1.0.0")]
pub mod prelude {
    #[stable(feature = "rust1", since = "1.0.0")]
    pub use core::prelude::*;

    /// The prelude of the 2024 edition, which every cell uses.
    #[stable(feature = "rust1", since = "1.0.0")]
    pub mod rust_2024 {
        #[stable(feature = "rust1", since = "1.0.0")]
        pub use {crate::dbg, core::prelude::rust_2024::*};
    }
}
