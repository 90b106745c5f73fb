use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (32, 1, 1))]
pub fn cheapest(x: &[f32], mut out: DisjointSlice<f32>) {
    static mut BEST: SharedArray<f32, 32> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let i = thread::index_1d().get();
    // gap: Leave the lowest of the block's prices in BEST[0].
    unsafe { BEST[t] = if i < x.len() { x[i] } else { f32::INFINITY } };
    let mut half = 16;
    while half > 0 {
        thread::sync_threads();
        if t < half {
            unsafe { BEST[t] = BEST[t].min(BEST[t + half]) };
        }
        half /= 2;
    }
    // end
    if t == 0 {
        // SAFETY: `out` has an element for each block, and one thread of the block comes here.
        unsafe { *out.get_unchecked_mut(thread::blockIdx_x() as usize) = BEST[0] };
    }
}
