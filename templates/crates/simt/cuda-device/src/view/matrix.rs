//! The rows and columns of an input matrix.

use core::marker::PhantomData;

/// A slice, read as rows of `stride` elements.
pub struct MatrixView32<'a, T> {
    elements: &'a [T],
    stride: u32,
}

/// Evenly spaced elements, all in bounds: part of a row, or of a column.
#[doc(hidden)]
pub struct Strip<'a, T, const IS_ROW: bool> {
    first: *const T,
    step: u32,
    len: u32,
    borrow: PhantomData<&'a T>,
}

/// The start of a matrix's row, known to be in bounds.
pub type RowView32<'a, T> = Strip<'a, T, true>;
/// The start of a matrix's column, known to be in bounds.
pub type ColView32<'a, T> = Strip<'a, T, false>;

#[doc(hidden)]
pub struct Walk<'a, T, const IS_ROW: bool>(Strip<'a, T, IS_ROW>);

/// An iterator over a row's elements, with no bounds checks.
pub type RowViewIter32<'a, T> = Walk<'a, T, true>;
/// An iterator over a column's elements, with no bounds checks.
pub type ColViewIter32<'a, T> = Walk<'a, T, false>;

/// An iterator over the pairs of elements from a row and a column of the same length.
pub struct ZipView32<'a, T>(RowViewIter32<'a, T>, ColViewIter32<'a, T>);

impl<T> Copy for MatrixView32<'_, T> {}

impl<T> Clone for MatrixView32<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const IS_ROW: bool> Copy for Strip<'_, T, IS_ROW> {}

impl<T, const IS_ROW: bool> Clone for Strip<'_, T, IS_ROW> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> MatrixView32<'a, T> {
    /// Views a slice as rows of `stride` elements.
    #[inline(always)]
    pub fn new(elements: &'a [T], stride: u32) -> Self {
        Self { elements, stride }
    }

    /// Returns the first `cols` elements of a row, or `None` if the row is too short.
    #[inline(always)]
    pub fn row(&self, row: u32, cols: u32) -> Option<RowView32<'a, T>> {
        self.strip(row as usize * self.stride as usize, 1, cols).filter(|_| cols <= self.stride)
    }

    /// Returns the first `rows` elements of a column, or `None` if the matrix has too few rows.
    #[inline(always)]
    pub fn col(&self, col: u32, rows: u32) -> Option<ColView32<'a, T>> {
        self.strip(col as usize, self.stride, rows).filter(|_| col < self.stride)
    }

    #[inline(always)]
    fn strip<const IS_ROW: bool>(&self, start: usize, step: u32, len: u32) -> Option<Strip<'a, T, IS_ROW>> {
        let last = start + len.checked_sub(1)? as usize * step as usize;
        let first = self.elements.as_ptr().wrapping_add(start);
        (last < self.len()).then_some(Strip { first, step, len, borrow: PhantomData })
    }

    /// Returns the number of elements in a row.
    pub const fn stride(&self) -> u32 {
        self.stride
    }

    /// Returns the number of elements in the whole matrix.
    pub const fn len(&self) -> usize {
        self.elements.len()
    }

    /// Returns whether the matrix has no elements.
    pub const fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }
}

impl<'a, T, const IS_ROW: bool> Strip<'a, T, IS_ROW> {
    /// Returns an empty view, for a thread that has no elements but must still reach a barrier.
    pub const fn empty() -> Self {
        Self { first: core::ptr::dangling(), step: 0, len: 0, borrow: PhantomData }
    }

    /// Returns a copy of an element, or `None` past the end of the view.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<T>
    where
        T: Copy,
    {
        (index < self.len).then(|| unsafe { *self.first.add(index as usize * self.stride() as usize) })
    }

    /// Returns an iterator over copies of the elements.
    #[inline(always)]
    pub fn iter(&self) -> Walk<'a, T, IS_ROW> {
        Walk(*self)
    }

    /// Returns the number of elements in the view.
    pub const fn len(&self) -> u32 {
        self.len
    }

    /// Returns whether the view has no elements.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the distance between neighbours, in elements.
    pub const fn stride(&self) -> u32 {
        if IS_ROW { 1 } else { self.step }
    }
}

impl<'a, T> RowView32<'a, T> {
    /// Pairs this row's elements with a column's, or returns `None` if their lengths differ.
    #[inline(always)]
    pub fn zip_exact(self, col: ColView32<'a, T>) -> Option<ZipView32<'a, T>> {
        (self.len == col.len).then_some(ZipView32(self.iter(), col.iter()))
    }
}

impl<T: Copy, const IS_ROW: bool> Iterator for Walk<'_, T, IS_ROW> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        let element = self.0.get(0)?;
        self.0.first = self.0.first.wrapping_add(self.0.stride() as usize);
        self.0.len -= 1;
        Some(element)
    }
}

impl<T: Copy> Iterator for ZipView32<'_, T> {
    type Item = (T, T);

    #[inline(always)]
    fn next(&mut self) -> Option<(T, T)> {
        // SAFETY: the two iterators have the same number of elements left.
        Some((self.0.next()?, unsafe { self.1.next().unwrap_unchecked() }))
    }
}
