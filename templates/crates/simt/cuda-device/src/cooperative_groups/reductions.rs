//! Reductions and inclusive scans over a tile of a warp, and over a block.

use super::ops::ReduceOp;
use super::{CoalescedThreads, ThreadBlock, ThreadGroup, WarpCollective, WarpTile};
use crate::SharedArray;
use crate::warp::lane_id;

/// A type that reductions and scans can move between lanes.
pub trait WarpShuffle: Copy {
    /// Does what `WarpCollective::shfl_xor` does, for this type.
    fn shfl_xor_via<G: WarpCollective>(group: &G, value: Self, lane_mask: u32) -> Self;
    /// Does what `WarpCollective::shfl_up` does, for this type.
    fn shfl_up_via<G: WarpCollective>(group: &G, value: Self, delta: u32) -> Self;
}

macro_rules! shuffled {
    ($($ty:ty)*) => {$(
        impl WarpShuffle for $ty {
            #[inline(always)]
            fn shfl_xor_via<G: WarpCollective>(group: &G, value: Self, lane_mask: u32) -> Self {
                Self::from_ne_bytes(group.shfl_xor(u32::from_ne_bytes(value.to_ne_bytes()), lane_mask).to_ne_bytes())
            }

            #[inline(always)]
            fn shfl_up_via<G: WarpCollective>(group: &G, value: Self, delta: u32) -> Self {
                Self::from_ne_bytes(group.shfl_up(u32::from_ne_bytes(value.to_ne_bytes()), delta).to_ne_bytes())
            }
        }
    )*};
}

shuffled!(u32 i32 f32);

/// Combines the values of a tile's threads. Every thread gets the result.
#[inline(always)]
pub fn warp_reduce<T: WarpShuffle, Op: ReduceOp<T>, const N: u32>(tile: &WarpTile<N>, mut value: T) -> T {
    for level in (0..N.ilog2()).rev() {
        value = Op::combine(value, T::shfl_xor_via(tile, value, 1 << level));
    }
    value
}

/// Combines the values of this thread and of those before it in the tile.
#[inline(always)]
pub fn warp_scan<T: WarpShuffle, Op: ReduceOp<T>, const N: u32>(tile: &WarpTile<N>, value: T) -> T {
    scan::<T, Op>(tile, N, value)
}

/// Combines the values of a block's threads. Every thread must make the call, and gets the result.
///
/// `smem` is scratch space with an element for each warp: `&raw mut SCRATCH`. Synchronise the block before reusing it.
#[inline(always)]
pub fn block_reduce<T: WarpShuffle, Op: ReduceOp<T>, const NUM_WARPS: usize>(
    block: &ThreadBlock,
    value: T,
    smem: *mut SharedArray<T, NUM_WARPS>,
) -> T {
    let (warp, slots) = (block.tiled_partition::<32>(), Slots::of(block, smem));
    let total = match slots.partial_warp() {
        Some(lanes) => scan::<T, Op>(&lanes, 32, value),
        None => warp_reduce::<T, Op, 32>(&warp, value),
    };
    if let Some(total) = slots.gather::<Op>(total) {
        let total = warp_reduce::<T, Op, 32>(&warp, total);
        if lane_id() == 0 {
            slots.write(0, total);
        }
    }
    block.sync();
    slots.read(0)
}

/// Combines the values of this thread and of those before it in the block. Every thread must make the call.
///
/// `smem` is scratch space with an element for each warp: `&raw mut SCRATCH`. Synchronise the block before reusing it.
#[inline(always)]
pub fn block_scan<T: WarpShuffle, Op: ReduceOp<T>, const NUM_WARPS: usize>(
    block: &ThreadBlock,
    value: T,
    smem: *mut SharedArray<T, NUM_WARPS>,
) -> T {
    let (warp, slots) = (block.tiled_partition::<32>(), Slots::of(block, smem));
    let in_warp = match slots.partial_warp() {
        Some(lanes) => scan::<T, Op>(&lanes, 32, value),
        None => warp_scan::<T, Op, 32>(&warp, value),
    };
    if let Some(total) = slots.gather::<Op>(in_warp) {
        let running_total = warp_scan::<T, Op, 32>(&warp, total);
        if lane_id() < slots.warps {
            slots.write(lane_id(), running_total);
        }
    }
    block.sync();
    match slots.warp {
        0 => in_warp,
        warp => Op::combine(slots.read(warp - 1), in_warp),
    }
}

/// Scans a group of up to `most_lanes` consecutive lanes.
#[inline(always)]
fn scan<T: WarpShuffle, Op: ReduceOp<T>>(lanes: &impl WarpCollective, most_lanes: u32, mut value: T) -> T {
    for level in 0..most_lanes.ilog2() {
        let earlier = T::shfl_up_via(lanes, value, 1 << level);
        if lanes.thread_rank() >> level > 0 {
            value = Op::combine(value, earlier);
        }
    }
    value
}

/// The scratch space of a block's reduction, with one slot for each warp.
struct Slots<T> {
    start: *mut T,
    block: ThreadBlock,
    warps: u32,
    /// This thread's warp.
    warp: u32,
    /// The number of threads in this thread's warp.
    lanes: u32,
}

impl<T: Copy> Slots<T> {
    #[inline(always)]
    fn of<const N: usize>(block: &ThreadBlock, array: *mut SharedArray<T, N>) -> Self {
        const { assert!(0 < N && N <= 32, "the scratch array needs an element for each warp, so from 1 to 32") };
        let (warps, warp) = (block.size().div_ceil(32), block.thread_rank() / 32);
        assert!(warps as usize <= N, "the scratch array has fewer elements than the block has warps");
        Self { start: array.cast(), block: *block, warps, warp, lanes: (block.size() - 32 * warp).min(32) }
    }

    /// Returns the lanes of this thread's warp, if there are fewer than 32.
    #[inline(always)]
    fn partial_warp(&self) -> Option<CoalescedThreads> {
        (self.lanes < 32).then(|| CoalescedThreads((1 << self.lanes) - 1))
    }

    /// Stores the total that each warp's last lane holds. If there are several, lane `i` of warp 0 gets warp `i`'s.
    #[inline(always)]
    fn gather<Op: ReduceOp<T>>(&self, total: T) -> Option<T> {
        if lane_id() == self.lanes - 1 {
            self.write(self.warp, total);
        }
        self.block.sync();
        let is_gatherer = self.warp == 0 && self.warps > 1;
        is_gatherer.then(|| if lane_id() < self.warps { self.read(lane_id()) } else { Op::identity() })
    }

    #[inline(always)]
    fn read(&self, slot: u32) -> T {
        unsafe { self.start.add(slot as usize).read() }
    }

    #[inline(always)]
    fn write(&self, slot: u32, value: T) {
        unsafe { self.start.add(slot as usize).write(value) }
    }
}
