//! Memory that the threads of one block share.

use crate::addresses;
use core::cell::UnsafeCell;
use core::marker::{PhantomData, PhantomPinned};
use core::ops::{Index, IndexMut};
use core::ptr;
use cuda_device_macros::instructions;

unsafe extern "C" {
    static __rustkernel_shared: u8;
    /// An LLVM pass replaces each call with the address of dynamic shared memory.
    safe fn __rustkernel_dynamic_shared(align: usize) -> *mut u8;
}

/// `N` elements of shared memory: `static mut TILE: SharedArray<f32, 256> = SharedArray::UNINIT;`
///
/// Indexing is not bounds-checked on a GPU. The simulator checks it.
// Rust cannot name an address space, so the value is only a placeholder. An LLVM pass replaces each static that
// holds the marker with shared memory of the size and alignment that are stored beside the marker.
//
// A reference to this type really points at the elements, so it must promise LLVM nothing about the placeholder.
// `packed` removes the promise of alignment. `UnsafeCell` and `PhantomPinned` remove the promise of size.
#[repr(C, packed)]
pub struct SharedArray<T, const N: usize, const ALIGN: usize = 0> {
    request: UnsafeCell<(*const u8, [usize; 2])>,
    elements: PhantomData<[T; N]>,
    pinned: PhantomPinned,
}

impl<T, const N: usize, const ALIGN: usize> SharedArray<T, N, ALIGN> {
    /// The initialiser of a `static mut`. The elements hold nothing until the block writes them.
    #[expect(clippy::declare_interior_mutable_const, reason = "it only initialises statics")]
    pub const UNINIT: Self = {
        let align = if ALIGN > align_of::<T>() { ALIGN } else { align_of::<T>() };
        assert!(align.is_power_of_two(), "a SharedArray's alignment must be a power of two");
        let request = UnsafeCell::new((&raw const __rustkernel_shared, [size_of::<[T; N]>(), align]));
        Self { request, elements: PhantomData, pinned: PhantomPinned }
    };

    /// Returns `N`.
    pub const fn len() -> usize {
        N
    }

    /// Returns whether `N` is 0.
    pub const fn is_empty() -> bool {
        N == 0
    }

    /// Returns `ALIGN`. An alignment of 0 stands for that of `T`.
    pub const fn alignment() -> usize {
        ALIGN
    }

    /// Returns the address of the first element.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        ptr::from_ref(self).cast()
    }

    /// Returns the address of the first element, for writing.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        ptr::from_mut(self).cast()
    }

    /// Returns the address of the first element, without creating a reference.
    ///
    /// # Safety
    /// `shared` must point to a `static mut SharedArray`.
    #[inline(always)]
    pub unsafe fn as_raw_mut_ptr(shared: *mut Self) -> *mut T {
        shared.cast()
    }
}

impl<T, const N: usize, const ALIGN: usize> Index<usize> for SharedArray<T, N, ALIGN> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        // SAFETY: a `static mut` is reached only in an `unsafe` block, whose author vouches for the index.
        unsafe { &*self.as_ptr().add(index) }
    }
}

impl<T, const N: usize, const ALIGN: usize> IndexMut<usize> for SharedArray<T, N, ALIGN> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        // SAFETY: as for `index`.
        unsafe { &mut *self.as_mut_ptr().add(index) }
    }
}

/// The shared memory whose size the launch chooses. Every `T` views the same bytes.
pub struct DynamicSharedArray<T, const ALIGN: usize = 16>(PhantomData<T>);

impl<T, const ALIGN: usize> DynamicSharedArray<T, ALIGN> {
    /// Returns `ALIGN`.
    pub const fn alignment() -> usize {
        ALIGN
    }

    /// Returns the address of the first element.
    #[inline(always)]
    pub fn get() -> *mut T {
        Self::get_raw().cast()
    }

    /// Returns the address of the first byte.
    #[inline(always)]
    pub fn get_raw() -> *mut u8 {
        __rustkernel_dynamic_shared(const { if ALIGN > align_of::<T>() { ALIGN } else { align_of::<T>() } })
    }

    /// Returns the address that is `byte_offset` bytes from the start.
    #[inline(always)]
    pub fn offset(byte_offset: usize) -> *mut T {
        Self::get().wrapping_byte_add(byte_offset)
    }
}

instructions! {
    #![options(pure, nomem)]

    /// Returns the size in bytes of this launch's dynamic shared memory.
    pub fn dynamic_smem_size() -> u32 = "mov.u32 $result, %dynamic_smem_size";
    /// Returns the total size in bytes of a block's shared memory.
    pub fn total_smem_size() -> u32 = "mov.u32 $result, %total_smem_size";
}

/// Returns a pointer's address in the shared state space, which instructions on shared memory take.
///
/// # Safety
/// `ptr` must point into this block's shared memory.
#[inline(always)]
pub unsafe fn cvta_generic_to_shared_offset(ptr: *const u8) -> u64 {
    addresses::shared(ptr).into()
}

/// Returns a pointer's address in the shared state space, in 32 bits.
///
/// # Safety
/// `ptr` must point into this block's shared memory.
#[inline(always)]
pub unsafe fn cvta_generic_to_shared_u32(ptr: *const u8) -> u32 {
    addresses::shared(ptr)
}

/// Returns a pointer's address in the `shared::cluster` state space. Needs sm_90.
///
/// # Safety
/// `ptr` must point into the shared memory of a block of this cluster.
#[inline(always)]
pub unsafe fn cvta_generic_to_cluster_shared_offset(ptr: *const u8) -> u64 {
    addresses::cluster(ptr).into()
}
