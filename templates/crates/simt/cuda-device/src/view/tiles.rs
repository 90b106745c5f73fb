//! Outputs in which each thread owns a rectangle.

use super::{InBoundsMut32, LocalIndex32};
use crate::thread::ThreadCoord2D32;
use crate::{DisjointSlice, SpaceLayout};
use core::marker::PhantomData;

/// The index space in which each thread of a 2-D launch has a rectangle, in rows of `ROW_STRIDE` elements.
pub enum RowMajorTiles<const ROWS: usize, const COLS: usize, const ROW_STRIDE: usize> {}

/// An index space like [`RowMajorTiles`], but with rows as wide as the array's.
pub enum RuntimeRowMajorTiles<const ROWS: usize, const COLS: usize> {}

impl<const ROWS: usize, const COLS: usize, const WIDTH: usize> SpaceLayout for RowMajorTiles<ROWS, COLS, WIDTH> {
    type Data = ();
}

impl<const ROWS: usize, const COLS: usize> SpaceLayout for RuntimeRowMajorTiles<ROWS, COLS> {
    type Data = u32;
}

/// A rectangle wholly inside its array. It cannot be a slice, because other threads' elements lie between its rows.
#[doc(hidden)]
pub struct Tile<'a, T, const ROWS: usize, const COLS: usize, Space> {
    corner: *mut T,
    width: usize,
    borrow: PhantomData<(&'a mut T, Space)>,
}

/// A thread's rectangle, in an array whose width is known at compile time.
pub type StaticTileMut32<'a, T, const ROWS: usize, const COLS: usize, const ROW_STRIDE: usize> =
    Tile<'a, T, ROWS, COLS, RowMajorTiles<ROWS, COLS, ROW_STRIDE>>;

/// A thread's rectangle, in an array whose width the launch gives.
pub type RuntimeTileMut32<'a, T, const ROWS: usize, const COLS: usize> =
    Tile<'a, T, ROWS, COLS, RuntimeRowMajorTiles<ROWS, COLS>>;

impl<'a, T, const ROWS: usize, const COLS: usize, Space: SpaceLayout> Tile<'a, T, ROWS, COLS, Space> {
    #[inline(always)]
    fn of(slice: &'a mut DisjointSlice<'_, T, Space>, width: usize, thread: ThreadCoord2D32<'_>) -> Option<Self> {
        const { assert!(0 < ROWS && 0 < COLS && (ROWS | COLS) >> 31 == 0, "a tile's sides must be from 1 to 2^31") };
        let (top, left) = (thread.row() as usize * ROWS, thread.col() as usize * COLS);
        let end = (top + ROWS - 1).checked_mul(width)?.checked_add(left + COLS)?;
        let corner = slice.as_mut_ptr().wrapping_add(top * width + left);
        (left + COLS <= width && end <= slice.len()).then_some(Self { corner, width, borrow: PhantomData })
    }

    /// Returns an element, with no bounds check.
    #[inline(always)]
    pub fn at(&mut self, row: LocalIndex32<ROWS>, col: LocalIndex32<COLS>) -> InBoundsMut32<'_, T> {
        InBoundsMut32(unsafe { &mut *self.corner.add(row.get() as usize * self.width + col.get() as usize) })
    }

    /// Returns the element at `ROW` and `COL`, which are checked at compile time.
    #[inline(always)]
    pub fn at_const<const ROW: u32, const COL: u32>(&mut self) -> InBoundsMut32<'_, T> {
        self.at(LocalIndex32::constant::<ROW>(), LocalIndex32::constant::<COL>())
    }

    /// Returns `ROWS`.
    pub const fn rows(&self) -> u32 {
        ROWS as u32
    }

    /// Returns `COLS`.
    pub const fn cols(&self) -> u32 {
        COLS as u32
    }

    /// Returns the number of elements in a row of the whole array.
    pub const fn stride(&self) -> u32 {
        self.width as u32
    }
}

impl<T, const ROWS: usize, const COLS: usize, const WIDTH: usize>
    DisjointSlice<'_, T, RowMajorTiles<ROWS, COLS, WIDTH>>
{
    /// Returns this thread's rectangle, if the whole rectangle is inside the array.
    #[inline(always)]
    pub fn tile_2d32(&mut self, thread: ThreadCoord2D32<'_>) -> Option<StaticTileMut32<'_, T, ROWS, COLS, WIDTH>> {
        Tile::of(self, WIDTH, thread)
    }
}

impl<T, const ROWS: usize, const COLS: usize> DisjointSlice<'_, T, RuntimeRowMajorTiles<ROWS, COLS>> {
    /// Returns the number of elements in a row.
    #[inline(always)]
    pub fn row_width(&self) -> u32 {
        self.space
    }

    /// Returns this thread's rectangle, if the whole rectangle is inside the array.
    #[inline(always)]
    pub fn tile_2d32_rt(&mut self, thread: ThreadCoord2D32<'_>) -> Option<RuntimeTileMut32<'_, T, ROWS, COLS>> {
        Tile::of(self, self.space as usize, thread)
    }
}
