//! A matrix product by way of tiles in shared memory. Launch it in blocks of `TILE` × `TILE`.

use cuda_device::thread::Runtime2DIndex;
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

const TILE: usize = 16;

#[kernel]
pub fn matmul(a: &[f32], b: &[f32], rows: usize, inner: usize, mut c: DisjointSlice<f32, Runtime2DIndex>) {
    static mut A: SharedArray<f32, { TILE * TILE }> = SharedArray::UNINIT;
    static mut B: SharedArray<f32, { TILE * TILE }> = SharedArray::UNINIT;
    let (x, y) = (thread::threadIdx_x() as usize, thread::threadIdx_y() as usize);
    let (row, col, width) = (thread::index_2d_row(), thread::index_2d_col(), c.row_width() as usize);
    let mut sum = 0.0;
    for start in (0..inner).step_by(TILE) {
        unsafe {
            A[y * TILE + x] = if row < rows && start + x < inner { a[row * inner + start + x] } else { 0.0 };
            B[y * TILE + x] = if start + y < inner && col < width { b[(start + y) * width + col] } else { 0.0 };
        }
        thread::sync_threads();
        for k in 0..TILE {
            sum += unsafe { A[y * TILE + k] * B[k * TILE + x] };
        }
        thread::sync_threads();
    }
    if let Some(i) = thread::index_2d_runtime(&c) {
        if let Some(o) = c.get_mut(i) {
            *o = sum;
        }
    }
}
