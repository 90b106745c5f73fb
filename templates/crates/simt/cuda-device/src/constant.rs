//! Constant memory. The host fills it, and threads read it through a cache that serves one address at a time.

use core::cell::UnsafeCell;

/// A type that constant memory can hold.
///
/// # Safety
/// All zeros must be a valid value of the type.
pub unsafe trait ConstantMemoryValue: Copy {}

macro_rules! zeroable {
    ($($plain:ty)*; $(($($member:ident)*))*) => {
        $(unsafe impl ConstantMemoryValue for $plain {})*
        $(unsafe impl<$($member: ConstantMemoryValue),*> ConstantMemoryValue for ($($member,)*) {})*
    };
}

zeroable! {
    bool u8 i8 u16 i16 u32 i32 u64 i64 u128 i128 usize isize f16 f32 f64;
    () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G) (A B C D E F G H)
}

unsafe impl<T: ConstantMemoryValue, const N: usize> ConstantMemoryValue for [T; N] {}

/// `#[constant] static WEIGHTS: ConstantMemory<[f32; 9]> = ConstantMemory::UNINIT;`
#[repr(transparent)]
pub struct ConstantMemory<T: ConstantMemoryValue>(UnsafeCell<T>);

// SAFETY: kernels only read constant memory, and the host writes it only between launches.
unsafe impl<T: ConstantMemoryValue + Send> Sync for ConstantMemory<T> {}

impl<T: ConstantMemoryValue> ConstantMemory<T> {
    /// The initialiser of a `#[constant]` static. The value is all zeros until the host sets it.
    #[expect(clippy::declare_interior_mutable_const, reason = "it only initialises statics")]
    pub const UNINIT: Self = unsafe { core::mem::zeroed() };

    /// Returns a copy of the value.
    #[inline(always)]
    pub fn get(&self) -> T {
        *self.get_ref()
    }

    /// Borrows the value, so that reading one element of an array does not copy the rest.
    #[inline(always)]
    pub fn get_ref(&self) -> &T {
        unsafe { &*self.0.get() }
    }
}
