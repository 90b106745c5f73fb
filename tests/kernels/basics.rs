use cuda_device::thread::{Index2D, Runtime2DIndex};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

#[kernel]
pub fn scale(a: &[f32], k: f32, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let j = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = a[j] * k;
    }
}

#[kernel]
pub fn add(a: &[f32], b: &[f32], mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = a[i.get()] + b[i.get()];
    }
}

#[kernel]
pub fn increment(mut x: DisjointSlice<u32>) {
    if let Some(o) = x.get_mut(thread::index_1d()) {
        *o += 1;
    }
}

#[kernel]
pub fn split(x: &[i32], mut low: DisjointSlice<u8>, mut sign: DisjointSlice<bool>) {
    let j = thread::index_1d().get();
    if let (Some(l), Some(s)) = (low.get_mut(thread::index_1d()), sign.get_mut(thread::index_1d())) {
        (*l, *s) = (x[j] as u8, x[j] < 0);
    }
}

#[kernel]
pub fn scalars(a: u8, b: i8, c: u16, d: i16, e: u32, f: i32, g: u64, h: i64, flag: bool, x: f64, out: &mut [u64]) {
    let all = [a as u64, b as u64, c as u64, d as u64, e as u64, f as u64, g, h as u64, flag as u64, x.to_bits()];
    for i in 0..10 {
        out[i] = all[i];
    }
}

#[kernel]
pub fn coordinates(out: &mut [u32]) {
    let block = (thread::blockIdx_z() * thread::gridDim_y() + thread::blockIdx_y()) * thread::gridDim_x();
    let inside = (thread::threadIdx_z() * thread::blockDim_y() + thread::threadIdx_y()) * thread::blockDim_x();
    let size = thread::blockDim_x() * thread::blockDim_y() * thread::blockDim_z();
    let at = 6 * ((block + thread::blockIdx_x()) * size + inside + thread::threadIdx_x()) as usize;
    (out[at], out[at + 1], out[at + 2]) = (thread::blockIdx_z(), thread::blockIdx_y(), thread::blockIdx_x());
    (out[at + 3], out[at + 4], out[at + 5]) = (thread::threadIdx_z(), thread::threadIdx_y(), thread::threadIdx_x());
}

#[kernel]
pub fn transpose(x: &[f32], height: usize, mut out: DisjointSlice<f32, Runtime2DIndex>) {
    if let Some(i) = thread::index_2d_runtime(&out) {
        if let Some(o) = out.get_mut(i) {
            *o = x[thread::index_2d_col() * height + thread::index_2d_row()];
        }
    }
}

#[kernel]
pub fn table(mut out: DisjointSlice<u32, Index2D<20>>) {
    if let Some(i) = thread::index_2d::<20>() {
        if let Some(o) = out.get_mut(i) {
            *o = (thread::index_2d_row() * 100 + thread::index_2d_col()) as u32;
        }
    }
}

#[kernel]
pub fn reverse_blocks(x: &[f32], mut out: DisjointSlice<f32>) {
    static mut TILE: SharedArray<f32, 1024> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d());
    unsafe { TILE[t] = x[i.get()] };
    thread::sync_threads();
    if let Some(o) = out.get_mut(i) {
        *o = unsafe { TILE[thread::blockDim_x() as usize - 1 - t] };
    }
}

static mut CALLS: u32 = 0;

#[kernel]
pub fn count_calls(out: &mut [u32]) {
    unsafe {
        CALLS += 1;
        out[0] = CALLS;
    }
}
