//! 32-bit indices, for kernels whose launch contract has `coordinates = u32`.

use super::{blockDim_x, blockIdx_x, index_2d_row, threadIdx_x};
use core::marker::PhantomData;

/// Types that stand for the clauses of a launch contract.
#[doc(hidden)]
pub mod __internal {
    pub enum UnknownDomain {}
    pub enum Domain1 {}
    pub enum Domain2 {}
    pub enum Domain3 {}
    pub enum NativeCoordinates {}
    pub enum U32Coordinates {}
}

use __internal::*;

/// Proof that the launch has met the kernel's contract. `#[kernel(launch_context = name)]` makes one.
pub struct LaunchContext<'kernel, Domain = UnknownDomain, Coordinates = NativeCoordinates>(
    PhantomData<*mut (&'kernel (), Domain, Coordinates)>,
);

/// A reference to a `LaunchContext`, for passing one to a function.
pub type LaunchContextRef<'kernel, Domain, Coordinates> = &'kernel LaunchContext<'kernel, Domain, Coordinates>;

impl<Domain, Coordinates> LaunchContext<'_, Domain, Coordinates> {
    /// # Safety
    /// The type's parameters must match the kernel's launch contract.
    #[doc(hidden)]
    pub const unsafe fn new_unchecked() -> Self {
        Self(PhantomData)
    }
}

/// An index in a 1-D launch that no other thread holds.
#[derive(Debug)]
pub struct ThreadIndex32<'kernel>(u32, PhantomData<*mut &'kernel ()>);

impl ThreadIndex32<'_> {
    /// Returns the index as a number.
    #[inline(always)]
    pub fn get(&self) -> u32 {
        self.0
    }
}

/// A position in a 2-D launch that no other thread holds.
#[derive(Debug)]
pub struct ThreadCoord2D32<'kernel>(u32, u32, PhantomData<*mut &'kernel ()>);

impl ThreadCoord2D32<'_> {
    /// Returns the position along y.
    #[inline(always)]
    pub fn row(&self) -> u32 {
        self.0
    }

    /// Returns the position along x.
    #[inline(always)]
    pub fn col(&self) -> u32 {
        self.1
    }
}

/// Returns this thread's index in a 1-D launch, in 32 bits.
#[inline(always)]
pub fn index_1d_u32<'kernel>(_: LaunchContextRef<'kernel, Domain1, U32Coordinates>) -> ThreadIndex32<'kernel> {
    ThreadIndex32(along_x(), PhantomData)
}

/// Returns this thread's position in a 2-D launch, in 32 bits.
#[inline(always)]
pub fn coord_2d_u32<'kernel>(_: LaunchContextRef<'kernel, Domain2, U32Coordinates>) -> ThreadCoord2D32<'kernel> {
    ThreadCoord2D32(index_2d_row() as u32, along_x(), PhantomData)
}

#[inline(always)]
fn along_x() -> u32 {
    blockIdx_x() * blockDim_x() + threadIdx_x()
}
