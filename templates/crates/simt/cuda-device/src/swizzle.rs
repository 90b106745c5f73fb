//! Rearranges shared memory to avoid bank conflicts, and counts the conflicts at compile time.

/// The banks of shared memory.
pub const BANKS: usize = 32;
/// The consecutive bytes that are in one bank.
pub const BANK_WIDTH_BYTES: usize = 4;
/// The lanes of a warp.
pub const WARP_LANES: usize = 32;

/// A permutation of offsets, which XORs the `B` bits that start at bit `S` into those that start at bit `M`.
///
/// `Swizzle<5, 0, 5>` spreads each column of a 32×32 tile of `f32` over all the banks.
pub struct Swizzle<const B: usize, const M: usize, const S: usize>;

impl<const B: usize, const M: usize, const S: usize> Swizzle<B, M, S> {
    /// The number of bits that change.
    pub const BITS: usize = B;
    /// The number of positions over which a column is spread.
    pub const SPREAD: usize = 1 << B;

    /// Returns where the element at `offset` is stored.
    #[inline(always)]
    pub const fn apply(offset: usize) -> usize {
        const { assert!(M + B <= S, "the two fields of a Swizzle<B, M, S> overlap: M + B must be at most S") };
        offset ^ (((offset >> S) % Self::SPREAD) << M)
    }

    /// Returns which element is stored at `offset`. A swizzle is its own inverse.
    #[inline(always)]
    pub const fn undo(offset: usize) -> usize {
        Self::apply(offset)
    }
}

/// Returns the bank of an element's first byte.
#[inline]
pub const fn bank_of(elem_offset: usize, elem_size: usize) -> usize {
    elem_offset * elem_size / BANK_WIDTH_BYTES % BANKS
}

/// Returns the most lanes whose elements start in one bank. 1 means no conflict. Lanes that share a word all count.
#[inline]
pub const fn conflict_degree(offsets: &[usize; WARP_LANES], elem_size: usize) -> usize {
    bank_use(offsets, elem_size).0
}

/// Returns the number of banks in which some lane's element starts.
#[inline]
pub const fn banks_used(offsets: &[usize; WARP_LANES], elem_size: usize) -> usize {
    bank_use(offsets, elem_size).1
}

/// Returns each lane's offset when a warp reads down a column.
#[inline]
pub const fn column_offsets(row_stride_elems: usize, col: usize) -> [usize; WARP_LANES] {
    progression(col, row_stride_elems)
}

/// Returns each lane's offset when a warp reads along a row.
#[inline]
pub const fn row_offsets(row: usize, row_stride_elems: usize) -> [usize; WARP_LANES] {
    progression(row * row_stride_elems, 1)
}

/// Returns the most lanes in one bank, and the number of banks that have any.
#[inline]
const fn bank_use(mut offsets: &[usize], elem_size: usize) -> (usize, usize) {
    let (mut lanes_by_bank, mut most_lanes, mut banks) = ([0; BANKS], 0, 0);
    while let [offset, rest @ ..] = offsets {
        let lanes = &mut lanes_by_bank[bank_of(*offset, elem_size)];
        banks += (*lanes == 0) as usize;
        most_lanes += (*lanes == most_lanes) as usize;
        *lanes += 1;
        offsets = rest;
    }
    (most_lanes, banks)
}

#[inline]
const fn progression(first: usize, step: usize) -> [usize; WARP_LANES] {
    let (mut offsets, mut lane) = ([first; WARP_LANES], 1);
    while lane < WARP_LANES {
        offsets[lane] = offsets[lane - 1] + step;
        lane += 1;
    }
    offsets
}
