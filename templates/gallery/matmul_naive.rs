//! A matrix product with a thread for each element.

use cuda_device::thread::Runtime2DIndex;
use cuda_device::{DisjointSlice, kernel, thread};

#[kernel]
pub fn matmul_naive(a: &[f32], b: &[f32], inner: u32, mut c: DisjointSlice<f32, Runtime2DIndex>) {
    let (row, col) = (thread::index_2d_row(), thread::index_2d_col());
    let (inner, width) = (inner as usize, c.row_width() as usize);
    let Some(index) = thread::index_2d_runtime(&c) else { return };
    if let Some(o) = c.get_mut(index) {
        let mut sum = 0.0;
        for k in 0..inner {
            sum += a[row * inner + k] * b[k * width + col];
        }
        *o = sum;
    }
}
