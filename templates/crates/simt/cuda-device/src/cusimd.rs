//! Groups of values that a thread keeps in registers.
//!
//! A group is aligned like one element. For a vector that loads in one instruction, see the `vector` module.

use core::ops::Index;

/// A type that a `CuSimd` can hold.
pub trait SimdElement: Copy {
    /// The most elements of this type that any instruction takes as a group.
    const MAX_N: usize;
}

macro_rules! elements {
    ($($most:literal: $($element:ty)*;)*) => {$($(
        impl SimdElement for $element {
            const MAX_N: usize = $most;
        }
    )*)*};
}

elements! {
    16: f64 u64 i64;
    32: f32 u16 i16;
    128: u32 i32;
}

/// `N` values in registers.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CuSimd<T: SimdElement, const N: usize>([T; N]);

macro_rules! aliases {
    ($($name:ident = $element:ty, $count:literal;)*) => {$(
        #[doc = concat!(stringify!($count), " `", stringify!($element), "` values in registers.")]
        pub type $name = CuSimd<$element, $count>;
    )*};
}

aliases! {
    Float2 = f32, 2; Float4 = f32, 4; Double2 = f64, 2;
    Int2 = i32, 2; Int4 = i32, 4; Uint2 = u32, 2; Uint4 = u32, 4;
    TmemRegs4 = f32, 4; TmemRegs8 = f32, 8; TmemRegs16 = f32, 16; TmemRegs32 = f32, 32;
}

impl<T: SimdElement, const N: usize> CuSimd<T, N> {
    /// Makes a group from an array.
    pub const fn new(data: [T; N]) -> Self {
        Self(data)
    }

    /// Returns element `I`.
    pub const fn get<const I: usize>(&self) -> T {
        self.0[I]
    }

    /// Returns element `i`. Panics if there is none.
    #[inline(always)]
    pub fn at(&self, i: usize) -> T {
        self.0[i]
    }

    /// Returns the elements as an array.
    pub const fn to_array(self) -> [T; N] {
        self.0
    }

    /// Returns `N`.
    pub const fn len(&self) -> usize {
        N
    }

    /// Returns whether `N` is 0.
    pub const fn is_empty(&self) -> bool {
        N == 0
    }
}

macro_rules! components {
    ($($name:ident $index:literal)*) => {$(
        #[doc = concat!("Returns element ", $index, ".")]
        pub const fn $name(&self) -> T {
            self.0[$index]
        }
    )*};
}

impl<T: SimdElement> CuSimd<T, 2> {
    components!(x 0 y 1);

    /// Returns both elements.
    pub const fn xy(self) -> (T, T) {
        (self.x(), self.y())
    }
}

impl<T: SimdElement> CuSimd<T, 4> {
    components!(x 0 y 1 z 2 w 3);

    /// Returns all four elements.
    pub const fn xyzw(self) -> (T, T, T, T) {
        (self.x(), self.y(), self.z(), self.w())
    }

    /// Returns the first two elements.
    pub const fn lo(&self) -> CuSimd<T, 2> {
        CuSimd([self.x(), self.y()])
    }

    /// Returns the last two elements.
    pub const fn hi(&self) -> CuSimd<T, 2> {
        CuSimd([self.z(), self.w()])
    }
}

impl<T: SimdElement, const N: usize> Index<usize> for CuSimd<T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, i: usize) -> &T {
        &self.0[i]
    }
}

impl<T: SimdElement + Default, const N: usize> Default for CuSimd<T, N> {
    fn default() -> Self {
        Self([T::default(); N])
    }
}
