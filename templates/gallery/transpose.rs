//! A transpose by way of shared memory. Launch a block for each 64 × 64 tile of `x`, across and then down.

use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

const SIDE: usize = 64;
/// The rows that a block's threads span.
const ROWS: usize = 8;

#[kernel]
#[launch_contract(domain = 2, block = (64, 8, 1), requires = (x.len() == rows * cols, out.len() == rows * cols))]
pub fn transpose(x: &[f32], rows: usize, cols: usize, mut out: DisjointSlice<f32>) {
    // The spare column puts each element of a column in another bank.
    static mut TILE: SharedArray<f32, { SIDE * (SIDE + 1) }> = SharedArray::UNINIT;
    let (tx, ty) = (thread::threadIdx_x() as usize, thread::threadIdx_y() as usize);
    let (left, top) = (thread::blockIdx_x() as usize * SIDE, thread::blockIdx_y() as usize * SIDE);

    let mut held = [0.0; SIDE / ROWS];
    for step in 0..SIDE / ROWS {
        let (row, col) = (top + ty + step * ROWS, left + tx);
        if row < rows && col < cols {
            held[step] = x[row * cols + col];
        }
    }
    for step in 0..SIDE / ROWS {
        unsafe { TILE[(ty + step * ROWS) * (SIDE + 1) + tx] = held[step] };
    }
    thread::sync_threads();
    for step in 0..SIDE / ROWS {
        let (row, col) = (left + ty + step * ROWS, top + tx);
        if row < cols && col < rows {
            // SAFETY: the contract fixes the length, and each element of `x` has one thread.
            unsafe { *out.get_unchecked_mut(row * rows + col) = TILE[tx * (SIDE + 1) + ty + step * ROWS] };
        }
    }
}
