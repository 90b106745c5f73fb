//! A thread's position in its launch, and the barrier across its block.
#![allow(non_snake_case)]

use core::marker::PhantomData;
use cuda_device_macros::instructions;

mod narrow;

pub use narrow::*;

intrinsics! {
    /// Returns this thread's position in its block, along x.
    pub fn threadIdx_x() -> u32 = "read.ptx.sreg.tid.x";
    /// Returns this thread's position in its block, along y.
    pub fn threadIdx_y() -> u32 = "read.ptx.sreg.tid.y";
    /// Returns this thread's position in its block, along z.
    pub fn threadIdx_z() -> u32 = "read.ptx.sreg.tid.z";
    /// Returns this block's position in the grid, along x.
    pub fn blockIdx_x() -> u32 = "read.ptx.sreg.ctaid.x";
    /// Returns this block's position in the grid, along y.
    pub fn blockIdx_y() -> u32 = "read.ptx.sreg.ctaid.y";
    /// Returns this block's position in the grid, along z.
    pub fn blockIdx_z() -> u32 = "read.ptx.sreg.ctaid.z";
    /// Returns the number of threads in a block, along x.
    pub fn blockDim_x() -> u32 = "read.ptx.sreg.ntid.x";
    /// Returns the number of threads in a block, along y.
    pub fn blockDim_y() -> u32 = "read.ptx.sreg.ntid.y";
    /// Returns the number of threads in a block, along z.
    pub fn blockDim_z() -> u32 = "read.ptx.sreg.ntid.z";
    /// Returns the number of blocks in the grid, along x.
    pub fn gridDim_x() -> u32 = "read.ptx.sreg.nctaid.x";
    /// Returns the number of blocks in the grid, along y.
    pub fn gridDim_y() -> u32 = "read.ptx.sreg.nctaid.y";
    /// Returns the number of blocks in the grid, along z.
    pub fn gridDim_z() -> u32 = "read.ptx.sreg.nctaid.z";
    /// Returns the number of the multiprocessor that this thread is currently running on.
    pub fn smid() -> u32 = "read.ptx.sreg.smid";
    /// Returns a number that is greater than every `smid`.
    pub fn nsmid() -> u32 = "read.ptx.sreg.nsmid";
    fn barrier(id: u32) = "barrier.cta.sync.aligned.all";
}

/// Returns a number that identifies this launch.
#[inline(always)]
pub fn gridid() -> u64 {
    let id;
    unsafe { core::arch::asm!("mov.u64 {}, %gridid;", out(reg64) id, options(pure, nomem)) };
    id
}

/// Waits until every thread of the block has reached this barrier, and makes their writes visible.
#[inline(always)]
pub fn sync_threads() {
    barrier(0)
}

instructions! {
    //! Needs sm_90a.
    //!
    //! # Safety
    //! Every thread of the warpgroup must make the same call. `N` must be a multiple of 8, from 24 to 256.

    /// Raises each thread's registers to `N`, and waits until other warpgroups have released that many.
    pub unsafe fn setmaxnreg_inc<const N: u32>() = "setmaxnreg.inc.sync.aligned.u32 $N";
    /// Lowers each thread's registers to `N`, and releases the rest to the block's other warpgroups.
    pub unsafe fn setmaxnreg_dec<const N: u32>() = "setmaxnreg.dec.sync.aligned.u32 $N";
}

/// The index space with one element for each thread of a 1-D launch.
pub enum Index1D {}

/// The index space with one element for each thread of a 2-D launch, in rows of `ROW_STRIDE` elements.
pub enum Index2D<const ROW_STRIDE: usize> {}

/// The index space with one element for each thread of a 2-D launch, in rows as wide as the array's.
pub enum Runtime2DIndex {}

/// The index space with one element for each warp of a 1-D launch.
pub enum WarpIndex {}

/// An index space whose indices are plain offsets.
pub trait FlatIndexSpace {}
impl FlatIndexSpace for Index1D {}
impl FlatIndexSpace for WarpIndex {}
impl<const ROW_STRIDE: usize> FlatIndexSpace for Index2D<ROW_STRIDE> {}

/// An index space in which a thread's index depends only on the launch configuration.
pub trait IndexFormula: FlatIndexSpace + Sized {
    #[doc(hidden)]
    fn of_this_thread<'kernel>() -> Option<ThreadIndex<'kernel, Self>>;
}

impl IndexFormula for Index1D {
    #[inline(always)]
    fn of_this_thread<'kernel>() -> Option<ThreadIndex<'kernel>> {
        Some(index_1d())
    }
}

impl<const ROW_STRIDE: usize> IndexFormula for Index2D<ROW_STRIDE> {
    #[inline(always)]
    fn of_this_thread<'kernel>() -> Option<ThreadIndex<'kernel, Self>> {
        index_2d()
    }
}

/// An index that no other thread holds. It cannot be forged, copied or sent.
pub struct ThreadIndex<'kernel, Space = Index1D> {
    position: usize,
    owner: PhantomData<*mut (&'kernel (), Space)>,
}

impl<Space> ThreadIndex<'_, Space> {
    #[inline(always)]
    fn new(position: usize) -> Self {
        Self { position, owner: PhantomData }
    }

    /// Always returns true, because rustkernel refuses a launch in which threads would share an index.
    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        true
    }
}

impl<Space: FlatIndexSpace> ThreadIndex<'_, Space> {
    /// Returns the index as a number.
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.position
    }

    /// Returns whether the index is below `len`.
    #[inline(always)]
    pub fn in_bounds(&self, len: usize) -> bool {
        self.position < len
    }
}

impl ThreadIndex<'_, Runtime2DIndex> {
    /// Returns the index's row.
    #[inline(always)]
    pub fn row(&self) -> usize {
        index_2d_row()
    }

    /// Returns the index's column.
    #[inline(always)]
    pub fn col(&self) -> usize {
        self.position
    }
}

/// Returns this thread's index in a 1-D launch.
#[inline(always)]
pub fn index_1d<'kernel>() -> ThreadIndex<'kernel> {
    ThreadIndex::new(index_2d_col())
}

/// Returns this warp's index in a 1-D launch, to its first lane only. A block's last warp counts even if it is partial.
#[inline(always)]
pub fn warp_index<'kernel>() -> Option<ThreadIndex<'kernel, WarpIndex>> {
    let warp = blockIdx_x() as usize * blockDim_x().div_ceil(32) as usize + threadIdx_x() as usize / 32;
    threadIdx_x().is_multiple_of(32).then_some(ThreadIndex::new(warp))
}

/// Returns this thread's index in a 2-D launch, or `None` past the end of a row.
#[inline(always)]
pub fn index_2d<'kernel, const ROW_STRIDE: usize>() -> Option<ThreadIndex<'kernel, Index2D<ROW_STRIDE>>> {
    let col = index_2d_col();
    let position = index_2d_row().checked_mul(ROW_STRIDE)?.checked_add(col)?;
    (col < ROW_STRIDE).then_some(ThreadIndex::new(position))
}

/// Returns this thread's index in a 2-D launch over `slice`, or `None` past the end of a row.
#[inline(always)]
pub fn index_2d_runtime<'kernel, T>(
    slice: &crate::DisjointSlice<'_, T, Runtime2DIndex>,
) -> Option<ThreadIndex<'kernel, Runtime2DIndex>> {
    let col = index_2d_col();
    (col < slice.row_width() as usize).then_some(ThreadIndex::new(col))
}

/// Returns this thread's position in the grid, along y.
#[inline(always)]
pub fn index_2d_row() -> usize {
    blockIdx_y() as usize * blockDim_y() as usize + threadIdx_y() as usize
}

/// Returns this thread's position in the grid, along x.
#[inline(always)]
pub fn index_2d_col() -> usize {
    blockIdx_x() as usize * blockDim_x() as usize + threadIdx_x() as usize
}
