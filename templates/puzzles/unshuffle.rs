use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn unshuffle(x: &[f32], home: &[u32], mut out: DisjointSlice<f32>) {
    // gap: Send one card home. `unsafe { *out.get_unchecked_mut(k) = value };` writes any element k.
    let i = thread::index_1d().get();
    if i < x.len() {
        // SAFETY: each place in `out` is the home of exactly one card.
        unsafe { *out.get_unchecked_mut(home[i] as usize) = x[i] };
    }
    // end
}
