//! Small arrays that are aligned to their size, so that each is loaded or stored in one instruction.

use core::slice;

/// An array that is loaded or stored in one instruction.
///
/// # Safety
/// The type must consist of exactly `LANES` elements.
pub unsafe trait Vector: Copy {
    /// The type of an element.
    type Elem: Copy;
    /// The number of elements.
    const LANES: usize;
    /// The alignment in bytes.
    const ALIGN: usize = align_of::<Self>();
}

macro_rules! vectors {
    ($($name:ident = [$element:ty; $lanes:literal], $align:literal;)*) => {$(
        #[doc = concat!($lanes, " `", stringify!($element), "` values, aligned to ", $align, " bytes.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[repr(C, align($align))]
        pub struct $name(pub [$element; $lanes]);

        unsafe impl Vector for $name {
            type Elem = $element;
            const LANES: usize = $lanes;
        }

        impl $name {
            /// Makes a vector from an array.
            pub const fn new(lanes: [$element; $lanes]) -> Self {
                Self(lanes)
            }

            /// Makes a vector whose elements are all `value`.
            pub const fn splat(value: $element) -> Self {
                Self([value; $lanes])
            }

            /// Returns the elements as an array.
            pub const fn to_array(self) -> [$element; $lanes] {
                self.0
            }

            /// Borrows the elements.
            pub fn as_slice(&self) -> &[$element] {
                &self.0
            }

            /// Borrows the elements, for writing.
            pub fn as_mut_slice(&mut self) -> &mut [$element] {
                &mut self.0
            }
        }
    )*};
}

vectors! {
    F32x2 = [f32; 2], 8;
    F32x4 = [f32; 4], 16;
    F64x2 = [f64; 2], 16;
    U16x4 = [u16; 4], 8;
    U16x8 = [u16; 8], 16;
    U32x2 = [u32; 2], 8;
    U32x4 = [u32; 4], 16;
}

/// Returns whether a slice is aligned for `V`, and holds a whole number of vectors.
#[inline(always)]
pub fn is_viewable<V: Vector>(elements: &[V::Elem]) -> bool {
    elements.is_empty() || (elements.as_ptr().cast::<V>().is_aligned() && elements.len().is_multiple_of(V::LANES))
}

/// Views a slice as vectors, or returns `None` unless it `is_viewable`.
#[inline(always)]
pub fn as_vectors<V: Vector>(elements: &[V::Elem]) -> Option<&[V]> {
    match elements.len() / V::LANES {
        _ if !is_viewable::<V>(elements) => None,
        0 => Some(&[]),
        count => Some(unsafe { slice::from_raw_parts(elements.as_ptr().cast(), count) }),
    }
}

/// Does what `as_vectors` does, for writing.
#[inline(always)]
pub fn as_vectors_mut<V: Vector>(elements: &mut [V::Elem]) -> Option<&mut [V]> {
    match as_vectors::<V>(elements)?.len() {
        0 => Some(&mut []),
        count => Some(unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), count) }),
    }
}
