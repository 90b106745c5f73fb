//! Which lane of a warp holds which element of the 16×8 accumulator of `mma.sync`.

/// The rows of an accumulator.
pub const ACC_ROWS: usize = 16;
/// The columns of an accumulator.
pub const ACC_COLS: usize = 8;
/// The elements of an accumulator that each lane holds.
pub const ACC_PER_LANE: usize = ACC_ROWS * ACC_COLS / WARP_LANES;
/// The lanes of a warp.
pub const WARP_LANES: usize = 32;

/// Returns the row and the column of element `j` of a lane's fragment. Both arguments wrap round.
#[inline(always)]
pub const fn acc_coords(lane: usize, j: usize) -> (usize, usize) {
    (lane / 4 % 8 + j / 2 % 2 * 8, lane % 4 * 2 + j % 2)
}

/// Returns the offset of element `j` of a lane's fragment in a row-major 16×8 tile.
#[inline(always)]
pub const fn acc_offset(lane: usize, j: usize) -> usize {
    let (row, col) = acc_coords(lane, j);
    row * ACC_COLS + col
}

/// Returns the offset of element `j` of a lane's fragment in a row-major matrix, or `None` if that overflows.
///
/// The tile's first element is at `tile_row` and `tile_col`, which count elements.
#[inline(always)]
pub fn acc_matrix_offset(lane: usize, j: usize, tile_row: usize, tile_col: usize, row_stride: usize) -> Option<usize> {
    let (row, col) = acc_coords(lane, j);
    let row_start = row_stride.checked_mul(tile_row.checked_add(row)?)?;
    row_start.checked_add(tile_col)?.checked_add(col)
}

/// Returns the lane and the `j` for which `acc_offset` gives `offset`, or `None` if that is outside the tile.
#[inline(always)]
pub const fn acc_decode(offset: usize) -> Option<(usize, usize)> {
    let (row, col) = (offset / ACC_COLS, offset % ACC_COLS);
    if row < ACC_ROWS { Some((row % 8 * 4 + col / 2, row / 8 * 2 + col % 2)) } else { None }
}

/// Returns whether element `j` of a lane's fragment is in the tile's first `valid_rows` rows and `valid_cols` columns.
#[inline(always)]
pub const fn acc_is_valid(lane: usize, j: usize, valid_rows: usize, valid_cols: usize) -> bool {
    let (row, col) = acc_coords(lane, j);
    row < valid_rows && col < valid_cols
}

/// Returns a mask in which bit `j` is `acc_is_valid` for element `j`.
#[inline(always)]
pub const fn acc_valid_mask(lane: usize, valid_rows: usize, valid_cols: usize) -> u32 {
    acc_is_valid(lane, 0, valid_rows, valid_cols) as u32
        | (acc_is_valid(lane, 1, valid_rows, valid_cols) as u32) << 1
        | (acc_is_valid(lane, 2, valid_rows, valid_cols) as u32) << 2
        | (acc_is_valid(lane, 3, valid_rows, valid_cols) as u32) << 3
}

/// Returns whether a mask from `acc_valid_mask` has all of a lane's elements, or none.
#[inline(always)]
pub const fn acc_mask_is_uniform(mask: u32) -> bool {
    matches!(mask, 0 | 0b1111)
}

/// Returns how many of the whole tile's elements are in its first `valid_rows` rows and `valid_cols` columns.
#[inline(always)]
pub const fn acc_valid_count(valid_rows: usize, valid_cols: usize) -> usize {
    (ACC_ROWS - ACC_ROWS.saturating_sub(valid_rows)) * (ACC_COLS - ACC_COLS.saturating_sub(valid_cols))
}
