use cuda_device::cluster::{cluster_sync, dsmem_read_u32};
use cuda_device::{DisjointSlice, SharedArray, cluster_launch, kernel, launch_contract, thread};

#[kernel]
#[cluster_launch(2, 1, 1)]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn potluck(x: &[u32], mut out: DisjointSlice<u32>) {
    static mut BROUGHT: SharedArray<u32, 8> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d().get());
    let mine = if i < x.len() { x[i] } else { 0 };
    unsafe { BROUGHT[t] = mine };
    let mut total = 0;
    // gap: Add up BROUGHT of the blocks of rank 0 and 1: `unsafe { dsmem_read_u32(&raw const BROUGHT[seat], rank) }`.
    cluster_sync();
    for rank in 0..2 {
        for seat in 0..8 {
            total += unsafe { dsmem_read_u32(&raw const BROUGHT[seat], rank) };
        }
    }
    cluster_sync();
    // end
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = total - mine;
    }
}
