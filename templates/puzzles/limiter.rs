use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn limiter(x: &[f32], limit: f32, mut out: DisjointSlice<f32>) {
    let me = thread::index_1d().get();
    let threads = (thread::gridDim_x() * thread::blockDim_x()) as usize;
    // gap: Do this thread's share of the samples. `a.min(b)` and `a.max(b)` work on floats.
    let mut i = me;
    while i < x.len() {
        // SAFETY: `out` is as long as `x`, and only this thread comes to i.
        unsafe { *out.get_unchecked_mut(i) = x[i].min(limit).max(-limit) };
        i += threads;
    }
    // end
}
