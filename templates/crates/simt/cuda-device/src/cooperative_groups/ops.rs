//! The operations that a reduction or a scan combines values with.

/// An operation whose result depends on neither the order nor the grouping of its values.
pub trait ReduceOp<T> {
    /// Returns the value that leaves any other unchanged.
    fn identity() -> T;
    /// Combines two values.
    fn combine(a: T, b: T) -> T;
}

macro_rules! operations {
    ($(#[$doc:meta] $name:ident: $($ty:ty = ($identity:expr, $combine:expr)),*;)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        $(impl ReduceOp<$ty> for $name {
            #[inline(always)]
            fn identity() -> $ty {
                $identity
            }

            #[inline(always)]
            fn combine(a: $ty, b: $ty) -> $ty {
                $combine(a, b)
            }
        })*
    )*};
}

operations! {
    /// Adds values. Integers wrap round.
    Sum: u32 = (0, u32::wrapping_add), i32 = (0, i32::wrapping_add), f32 = (0.0, core::ops::Add::add);
    /// Keeps the least value. It ignores NaN.
    Min: u32 = (u32::MAX, Ord::min), i32 = (i32::MAX, Ord::min), f32 = (f32::INFINITY, f32::min);
    /// Keeps the greatest value. It ignores NaN.
    Max: u32 = (u32::MIN, Ord::max), i32 = (i32::MIN, Ord::max), f32 = (f32::NEG_INFINITY, f32::max);
    /// Keeps the bits that every value has.
    BitAnd: u32 = (u32::MAX, core::ops::BitAnd::bitand);
    /// Keeps the bits that some value has.
    BitOr: u32 = (0, core::ops::BitOr::bitor);
    /// Keeps the bits that an odd number of values have.
    BitXor: u32 = (0, core::ops::BitXor::bitxor);
}
