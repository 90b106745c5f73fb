//! One step of heat flow: each point becomes the mean of itself and its four neighbours. The edges repeat.

use cuda_device::thread::Runtime2DIndex;
use cuda_device::{DisjointSlice, kernel, thread};

#[kernel]
pub fn stencil(x: &[f32], rows: u32, mut out: DisjointSlice<f32, Runtime2DIndex>) {
    let (row, col, cols) = (thread::index_2d_row() as u32, thread::index_2d_col() as u32, out.row_width());
    let Some(index) = thread::index_2d_runtime(&out) else { return };
    if let Some(o) = out.get_mut(index) {
        let at = |row: u32, col: u32| x[row as usize * cols as usize + col as usize];
        let (up, down, left, right) = (row.max(1) - 1, (row + 1).min(rows - 1), col.max(1) - 1, (col + 1).min(cols - 1));
        *o = 0.2 * (at(row, col) + at(up, col) + at(down, col) + at(row, left) + at(row, right));
    }
}
