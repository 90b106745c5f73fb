use cuda_device::thread::Runtime2DIndex;
use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 2, block = (4, 4, 1))]
pub fn portrait(x: &[f32], height: usize, width: usize, mut out: DisjointSlice<f32, Runtime2DIndex>) {
    let (row, col) = (thread::index_2d_row(), thread::index_2d_col());
    let Some(index) = thread::index_2d_runtime(&out) else { return };
    if let Some(o) = out.get_mut(index) {
        // gap: Assign to `*o`, which is out[row, col]. `height` and `width` are those of `x`.
        *o = x[(height - 1 - col) * width + row];
        // end
    }
}
