use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

const PAD: usize = 0;
const SHARE: usize = 1;
const SHIFT: usize = 0;

/// Transposes a square of 32 × 32.
///
/// It goes by way of shared memory.
#[kernel]
pub fn transpose(x: &[f32], mut out: DisjointSlice<f32, thread::Index2D<32>>) {
    static mut TILE: SharedArray<f32, { 32 * (32 + PAD) }> = SharedArray::UNINIT;
    let (row, col) = (thread::index_2d_row(), thread::index_2d_col());
    unsafe { TILE[row * (32 + PAD) + col] = x[row * 32 + col] };
    thread::sync_threads();
    if let Some((o, _)) = out.get_mut_indexed() {
        *o = unsafe { TILE[col * (32 + PAD) + row] };
    }
}

/// It writes only the first of `SHARE` parts.
#[kernel]
pub fn copy(x: &[f32], mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        if i.get() < x.len() / SHARE {
            *o = unsafe { *x.as_ptr().wrapping_add(i.get() + SHIFT) };
        }
    }
}

#[kernel]
pub fn add_to(count: usize, x: &[f32], mut sums: DisjointSlice<f32>) {
    if let Some((sum, i)) = sums.get_mut_indexed() {
        if i.get() < count {
            *sum += x[i.get()];
        }
    }
}

#[repr(C)]
pub struct Pair {
    first: u8,
    second: f32,
}

#[kernel]
pub fn pairs(both: bool, mut out: DisjointSlice<Pair>) {
    if let Some((pair, _)) = out.get_mut_indexed() {
        pair.first = 1;
        if both {
            pair.second = 2.0;
        }
    }
}

#[kernel]
pub fn tally(x: &[u32], bins: &[DeviceAtomicU32]) {
    bins[x[thread::index_1d().get()] as usize].fetch_add(1, Relaxed);
}
