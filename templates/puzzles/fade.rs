use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

const CHANNELS: usize = 8;

#[kernel]
#[launch_contract(domain = 1, block = (32, 1, 1))]
pub fn fade(x: &[f32], mut out: DisjointSlice<f32>) {
    let me = thread::index_1d().get();
    let threads = (thread::gridDim_x() * thread::blockDim_x()) as usize;
    let frames = x.len() / CHANNELS;
    // gap: Do this thread's share of the samples. `n as f32` makes a float of an integer.
    let mut i = me;
    while i < x.len() {
        let gain = (i / CHANNELS + 1) as f32 / frames as f32;
        // SAFETY: `out` is as long as `x`, and only this thread comes to i.
        unsafe { *out.get_unchecked_mut(i) = x[i] * gain };
        i += threads;
    }
    // end
}
