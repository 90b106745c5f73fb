//! An output array that all threads share, and in which each thread can reach only its own element.

use crate::thread::{FlatIndexSpace, Index1D, Index2D, IndexFormula, Runtime2DIndex, ThreadIndex, WarpIndex};
use core::marker::PhantomData;
use core::ptr::NonNull;

/// The run-time data that an index space needs, besides the slice's start and length.
pub trait SpaceLayout {
    /// That data, such as the width of a row.
    type Data: Copy;
}

impl SpaceLayout for Index1D {
    type Data = ();
}

impl<const ROW_STRIDE: usize> SpaceLayout for Index2D<ROW_STRIDE> {
    type Data = ();
}

impl SpaceLayout for WarpIndex {
    type Data = ();
}

impl SpaceLayout for Runtime2DIndex {
    type Data = u32;
}

/// A mutable slice that is indexed by [`ThreadIndex`], so that no two threads write one element.
#[repr(C)]
pub struct DisjointSlice<'a, T, Space: SpaceLayout = Index1D> {
    start: NonNull<T>,
    len: usize,
    pub(crate) space: Space::Data,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a `DisjointSlice` behaves as a `&mut [T]`.
unsafe impl<T: Send, Space: SpaceLayout> Send for DisjointSlice<'_, T, Space> {}

impl<T, Space: SpaceLayout> DisjointSlice<'_, T, Space> {
    /// Makes a slice from its start, its length and its index space's data.
    ///
    /// # Safety
    /// `start` must point to `len` elements that only this slice reaches. All threads must pass the same `space`.
    #[inline(always)]
    pub unsafe fn from_raw_parts_with_space(start: *mut T, len: usize, space: Space::Data) -> Self {
        Self { start: unsafe { NonNull::new_unchecked(start) }, len, space, borrow: PhantomData }
    }

    /// Returns the number of elements in the whole array.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether the array has no elements.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the address of the array's first element.
    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.start.as_ptr()
    }

    /// Returns any element, with no check of its bounds or of its owner.
    ///
    /// # Safety
    /// `index` must be in bounds, and no other thread may use that element meanwhile.
    #[inline(always)]
    pub unsafe fn get_unchecked_mut(&mut self, index: usize) -> &mut T {
        unsafe { self.start.add(index).as_mut() }
    }

    /// Returns up to `most` elements from `start`, which callers derive from a thread's own index.
    #[inline(always)]
    pub(crate) fn run(&mut self, start: usize, most: usize) -> Option<&mut [T]> {
        let len = self.len.checked_sub(start).filter(|&left| left > 0)?.min(most);
        Some(unsafe { core::slice::from_raw_parts_mut(self.start.add(start).as_ptr(), len) })
    }

    #[inline(always)]
    pub(crate) fn own(&mut self, index: usize) -> Option<&mut T> {
        // SAFETY: callers derive `index` from a `ThreadIndex`.
        (index < self.len).then(|| unsafe { self.get_unchecked_mut(index) })
    }
}

impl<'a, T, Space: SpaceLayout<Data = ()>> DisjointSlice<'a, T, Space> {
    /// Makes a slice from its start and its length.
    ///
    /// # Safety
    /// `start` must point to `len` elements that only this slice reaches.
    #[inline(always)]
    pub unsafe fn from_raw_parts(start: *mut T, len: usize) -> Self {
        unsafe { Self::from_raw_parts_with_space(start, len, ()) }
    }

    /// Views a mutable slice as one in which each thread has its own element.
    ///
    /// # Safety
    /// Every thread must view `slice` through the same index space.
    #[inline(always)]
    pub unsafe fn from_mut_slice(slice: &'a mut [T]) -> Self {
        unsafe { Self::from_raw_parts(slice.as_mut_ptr(), slice.len()) }
    }
}

impl<T, Space: SpaceLayout + FlatIndexSpace> DisjointSlice<'_, T, Space> {
    /// Returns this thread's element, or `None` for a thread past the end.
    #[inline(always)]
    pub fn get_mut(&mut self, index: ThreadIndex<'_, Space>) -> Option<&mut T> {
        self.own(index.get())
    }
}

impl<T, Space: SpaceLayout + IndexFormula> DisjointSlice<'_, T, Space> {
    /// Returns this thread's element and its index, or `None` for a thread past the end.
    #[inline(always)]
    pub fn get_mut_indexed<'kernel>(&mut self) -> Option<(&mut T, ThreadIndex<'kernel, Space>)> {
        let index = Space::of_this_thread()?;
        Some((self.own(index.get())?, index))
    }
}

impl<T> DisjointSlice<'_, T, Runtime2DIndex> {
    /// Returns the number of elements in a row.
    #[inline(always)]
    pub fn row_width(&self) -> u32 {
        self.space
    }

    /// Returns this thread's element, or `None` for a thread outside the array.
    #[inline(always)]
    pub fn get_mut(&mut self, index: ThreadIndex<'_, Runtime2DIndex>) -> Option<&mut T> {
        // The index may come from a wider slice, so its column is checked again.
        let width = self.space as usize;
        if index.col() < width { self.own(index.row() * width + index.col()) } else { None }
    }
}
