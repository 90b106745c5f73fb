//! Compile-time arithmetic for wide and coalesced accesses to global memory.

use crate::swizzle::WARP_LANES;

/// The bytes of a 32-bit access.
pub const TXN_32: usize = 4;
/// The bytes of a 64-bit access.
pub const TXN_64: usize = 8;
/// The bytes of a 128-bit access, which is the widest.
pub const TXN_128: usize = 16;
/// The bytes of a cache line.
pub const LINE_BYTES: usize = 128;
/// The bytes of a sector, which is the least that the GPU fetches from memory.
pub const SECTOR_BYTES: usize = 32;

/// How a block covers memory when each of its threads makes one access of a given width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessPlan {
    /// The bytes of each access.
    pub txn_bytes: usize,
    /// The alignment that each access needs.
    pub align: usize,
    /// The elements in each access.
    pub elems_per_thread: usize,
    /// The threads of the block.
    pub threads: usize,
    /// The elements that the block covers in one pass.
    pub elems_per_block: usize,
}

impl AccessPlan {
    /// Returns the rows of `other` elements that one pass covers, or `None` if rows and accesses do not line up.
    #[inline]
    pub const fn min_extent(&self, other: usize) -> Option<usize> {
        match quotient(other, self.elems_per_thread) {
            Some(_) => quotient(self.elems_per_block, other),
            None => None,
        }
    }

    /// Returns the passes that cover a tile exactly, or `None` if no number does.
    #[inline]
    pub const fn passes_for_tile(&self, tile_elems: usize) -> Option<usize> {
        quotient(tile_elems, self.elems_per_block)
    }

    /// Returns whether some number of passes covers a tile exactly.
    #[inline]
    pub const fn fits_tile(&self, tile_elems: usize) -> bool {
        self.passes_for_tile(tile_elems).is_some()
    }
}

/// Returns the plan for accesses of `txn_bytes` to elements of `T`, or `None` if the hardware has no such access.
pub const fn plan<T>(txn_bytes: usize, threads: usize) -> Option<AccessPlan> {
    plan_for_elem_size(size_of::<T>(), txn_bytes, threads)
}

/// Does what `plan` does, for elements of `elem_size` bytes.
#[inline]
pub const fn plan_for_elem_size(elem_size: usize, txn_bytes: usize, threads: usize) -> Option<AccessPlan> {
    if let (TXN_32 | TXN_64 | TXN_128, Some(elems_per_thread)) = (txn_bytes, quotient(txn_bytes, elem_size))
        && let Some(elems_per_block @ 1..) = elems_per_thread.checked_mul(threads)
    {
        return Some(AccessPlan { txn_bytes, align: txn_bytes, elems_per_thread, threads, elems_per_block });
    }
    None
}

/// Returns the plan with the widest accesses that covers a tile exactly, or `None` if none does.
pub const fn widest<T>(tile_elems: usize, threads: usize) -> Option<AccessPlan> {
    let mut width = TXN_128;
    while width >= TXN_32 {
        match plan::<T>(width, threads) {
            Some(found) if found.fits_tile(tile_elems) => return Some(found),
            _ => width /= 2,
        }
    }
    None
}

/// Returns the cache lines that a warp touches when each lane accesses the element at its offset.
#[inline]
pub const fn lines_touched(offsets: &[usize; WARP_LANES], elem_size: usize) -> usize {
    // Each round counts the lines of the element that starts lowest among those that reach an uncounted line.
    let (mut count, mut first_uncounted) = (0, 0);
    loop {
        let (mut lowest, mut lanes) = (None, offsets.as_slice());
        while let ([offset, rest @ ..], 1..) = (lanes, elem_size) {
            let start = offset.saturating_mul(elem_size);
            let (first, last) = (start / LINE_BYTES, start.saturating_add(elem_size - 1) / LINE_BYTES);
            if last >= first_uncounted && !matches!(lowest, Some((lower, _)) if lower <= first) {
                lowest = Some((first, last));
            }
            lanes = rest;
        }
        let Some((first, last)) = lowest else { return count };
        count += last + 1 - if first > first_uncounted { first } else { first_uncounted };
        first_uncounted = last + 1;
    }
}

/// Returns the fewest cache lines that can hold this many bytes.
#[inline]
pub const fn minimum_lines(total_bytes: usize) -> usize {
    total_bytes.div_ceil(LINE_BYTES)
}

/// Returns how many more cache lines a warp touches than 32 consecutive and aligned elements would fill.
#[inline]
pub const fn wasted_lines(offsets: &[usize; WARP_LANES], elem_size: usize) -> usize {
    lines_touched(offsets, elem_size).saturating_sub(minimum_lines(elem_size.saturating_mul(WARP_LANES)))
}

/// Returns whether a warp's access wastes no cache line.
#[inline]
pub const fn is_fully_coalesced(offsets: &[usize; WARP_LANES], elem_size: usize) -> bool {
    wasted_lines(offsets, elem_size) == 0
}

/// Returns `whole / part` if that is exact and positive.
#[inline]
const fn quotient(whole: usize, part: usize) -> Option<usize> {
    if whole > 0 && whole.is_multiple_of(part) { Some(whole / part) } else { None }
}
