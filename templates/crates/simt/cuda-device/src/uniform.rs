//! Values that are known to be the same in every thread of a launch.

use crate::thread;

/// A value that is the same in every thread. As a kernel's parameter, it is passed like a plain `T`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Uniform<T>(T);

impl<T> Uniform<T> {
    /// Declares that a value is the same in every thread.
    ///
    /// # Safety
    /// Every thread must pass the same value.
    #[inline(always)]
    pub const unsafe fn new_unchecked(value: T) -> Self {
        Self(value)
    }

    /// Returns the value.
    #[inline(always)]
    pub const fn get(&self) -> T
    where
        T: Copy,
    {
        self.0
    }
}

macro_rules! lifted {
    ($($name:ident)*) => {$(
        #[doc = concat!("Applies `u32::", stringify!($name), "` to two uniform values.")]
        #[inline(always)]
        pub fn $name(self, other: Self) -> Self {
            Self(self.0.$name(other.0))
        }
    )*};
}

impl Uniform<u32> {
    lifted!(wrapping_add wrapping_sub wrapping_mul saturating_add saturating_sub min max);

    /// Adds `C`, and wraps round on overflow.
    #[inline(always)]
    pub const fn wrapping_add_const<const C: u32>(self) -> Self {
        Self(self.0.wrapping_add(C))
    }

    /// Multiplies by `C`, and wraps round on overflow.
    #[inline(always)]
    pub const fn wrapping_mul_const<const C: u32>(self) -> Self {
        Self(self.0.wrapping_mul(C))
    }
}

macro_rules! sizes {
    ($($name:ident = $register:ident)*) => {$(
        #[doc = concat!("Returns `thread::", stringify!($register), "()` as a uniform value.")]
        #[inline(always)]
        pub fn $name() -> Uniform<u32> {
            Uniform(thread::$register())
        }
    )*};
}

sizes!(block_dim_x = blockDim_x block_dim_y = blockDim_y block_dim_z = blockDim_z);
sizes!(grid_dim_x = gridDim_x grid_dim_y = gridDim_y grid_dim_z = gridDim_z);
