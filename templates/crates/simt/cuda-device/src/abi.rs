//! How a kernel's parameters are passed. This is cuda-oxide's ABI, so that one launcher serves both compilers.

use crate::{DisjointSlice, SpaceLayout};
use core::ptr::{self, NonNull};
use core::{intrinsics, slice};

/// A Rust parameter that is passed as up to three PTX parameters. A part of type `()` takes no space.
pub trait Parameter<const IS_OVER_ALIGNED: bool = false> {
    type First;
    type Second;
    type Third;
    /// The size of an element if `First` and `Second` are a slice's start and length, or else 0.
    const ELEMENT_SIZE: usize = 0;

    /// # Safety
    /// The parts must describe a valid `Self`.
    unsafe fn join(first: Self::First, second: Self::Second, third: Self::Third) -> Self;
}

/// Converts between two types that are the same, although the compiler cannot tell because their lifetimes differ.
///
/// # Safety
/// The two types must be identical, apart from their lifetimes.
#[inline(always)]
pub unsafe fn same<A, B>(value: A) -> B {
    // Unlike `transmute_copy`, this leaves no function for each parameter of each kernel to compile.
    unsafe { intrinsics::transmute_unchecked(value) }
}

impl<T> Parameter for T {
    default type First = T;
    default type Second = ();
    default type Third = ();
    default const ELEMENT_SIZE: usize = 0;

    #[inline(always)]
    default unsafe fn join(first: Self::First, _: Self::Second, _: Self::Third) -> T {
        // SAFETY: wherever this method is not specialised, neither is `First`, which is then `T`.
        unsafe { same(first) }
    }
}

/// Returns whether rustc cannot pass a type to an entry by itself. It handles alignments of up to 16 bytes.
pub const fn is_over_aligned<T>() -> bool {
    align_of::<T>() > 16 && size_of::<T>() > 0
}

/// The entry takes a pointer, which `markers::by_value` turns into the value itself.
impl<T> Parameter<true> for T {
    type First = NonNull<T>;
    type Second = ();
    type Third = ();

    #[inline(always)]
    unsafe fn join(value: NonNull<T>, _: (), _: ()) -> T {
        unsafe { value.read() }
    }
}

impl<'a, T> Parameter for &'a [T] {
    // A reference tells LLVM that nothing else writes the memory, which lets it use `ld.global.nc`.
    // A reference to an empty array promises nothing about the length.
    type First = &'a [T; 0];
    type Second = usize;
    type Third = ();
    const ELEMENT_SIZE: usize = size_of::<T>();

    #[inline(always)]
    unsafe fn join(start: &'a [T; 0], len: usize, _: ()) -> Self {
        unsafe { slice::from_raw_parts(ptr::from_ref(start).cast(), len) }
    }
}

impl<T> Parameter for &mut [T] {
    type First = NonNull<T>;
    type Second = usize;
    type Third = ();
    const ELEMENT_SIZE: usize = size_of::<T>();

    #[inline(always)]
    unsafe fn join(start: NonNull<T>, len: usize, _: ()) -> Self {
        unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) }
    }
}

impl<T, Space: SpaceLayout> Parameter for DisjointSlice<'_, T, Space> {
    type First = NonNull<T>;
    type Second = usize;
    type Third = Space::Data;
    const ELEMENT_SIZE: usize = size_of::<T>();

    #[inline(always)]
    unsafe fn join(start: NonNull<T>, len: usize, space: Space::Data) -> Self {
        unsafe { Self::from_raw_parts_with_space(start.as_ptr(), len, space) }
    }
}
