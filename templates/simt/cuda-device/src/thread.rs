//! Where a thread stands in its launch, and the barrier across its block.
#![allow(non_snake_case)]

use core::marker::PhantomData;

macro_rules! special_registers {
    ($($(#[$doc:meta])* $name:ident = $register:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> u32 {
            unsafe extern "C" {
                #[link_name = concat!("llvm.nvvm.read.ptx.sreg.", $register)]
                safe fn read() -> u32;
            }
            read()
        }
    )*};
}

special_registers! {
    threadIdx_x = "tid.x";
    threadIdx_y = "tid.y";
    threadIdx_z = "tid.z";
    blockIdx_x = "ctaid.x";
    blockIdx_y = "ctaid.y";
    blockIdx_z = "ctaid.z";
    blockDim_x = "ntid.x";
    blockDim_y = "ntid.y";
    blockDim_z = "ntid.z";
    gridDim_x = "nctaid.x";
    gridDim_y = "nctaid.y";
    gridDim_z = "nctaid.z";
}

/// Waits until every thread of the block has come here, and makes their writes visible.
#[inline(always)]
pub fn sync_threads() {
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
        safe fn barrier(id: u32);
    }
    barrier(0)
}

/// One element for each thread of a 1-D launch.
pub enum Index1D {}

/// One element for each thread of a 2-D launch, in rows of `ROW_STRIDE`.
pub enum Index2D<const ROW_STRIDE: usize> {}

/// One element for each thread of a 2-D launch, in rows as wide as the array's.
pub enum Runtime2DIndex {}

/// An index space whose indices are plain offsets.
pub trait FlatIndexSpace {}
impl FlatIndexSpace for Index1D {}
impl<const ROW_STRIDE: usize> FlatIndexSpace for Index2D<ROW_STRIDE> {}

/// An index space in which a thread finds its index from the launch alone.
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

/// An index that no other thread holds. It cannot be made up, copied or sent.
pub struct ThreadIndex<'kernel, Space = Index1D> {
    position: usize,
    owner: PhantomData<*mut (&'kernel (), Space)>,
}

impl<Space> ThreadIndex<'_, Space> {
    #[inline(always)]
    fn new(position: usize) -> Self {
        Self { position, owner: PhantomData }
    }

    /// Always true: a launch in which threads would share an index is refused.
    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        true
    }
}

impl<Space: FlatIndexSpace> ThreadIndex<'_, Space> {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.position
    }

    #[inline(always)]
    pub fn in_bounds(&self, len: usize) -> bool {
        self.position < len
    }
}

impl ThreadIndex<'_, Runtime2DIndex> {
    #[inline(always)]
    pub fn row(&self) -> usize {
        index_2d_row()
    }

    #[inline(always)]
    pub fn col(&self) -> usize {
        self.position
    }
}

/// This thread's place in a 1-D launch.
#[inline(always)]
pub fn index_1d<'kernel>() -> ThreadIndex<'kernel> {
    ThreadIndex::new(index_2d_col())
}

/// This thread's place in a 2-D launch, or `None` past the end of a row.
#[inline(always)]
pub fn index_2d<'kernel, const ROW_STRIDE: usize>() -> Option<ThreadIndex<'kernel, Index2D<ROW_STRIDE>>> {
    let col = index_2d_col();
    let position = index_2d_row().checked_mul(ROW_STRIDE)?.checked_add(col)?;
    (col < ROW_STRIDE).then_some(ThreadIndex::new(position))
}

/// This thread's place in a 2-D launch over `slice`, or `None` past the end of a row.
#[inline(always)]
pub fn index_2d_runtime<'kernel, T>(
    slice: &crate::DisjointSlice<'_, T, Runtime2DIndex>,
) -> Option<ThreadIndex<'kernel, Runtime2DIndex>> {
    let col = index_2d_col();
    (col < slice.row_width() as usize).then_some(ThreadIndex::new(col))
}

#[inline(always)]
pub fn index_2d_row() -> usize {
    blockIdx_y() as usize * blockDim_y() as usize + threadIdx_y() as usize
}

#[inline(always)]
pub fn index_2d_col() -> usize {
    blockIdx_x() as usize * blockDim_x() as usize + threadIdx_x() as usize
}
