use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn rewind(x: &[f32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let i = index.get();
    if let Some(o) = out.get_mut(index) {
        // gap: Assign to `*o`, which is out[i].
        *o = x[x.len() - 1 - i];
        // end
    }
}
