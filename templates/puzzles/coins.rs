use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn coins(x: &[u32], rounds: u32, mut out: DisjointSlice<u32>) {
    static mut PASSED: SharedArray<u32, 8> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let i = thread::index_1d().get();
    let players = (x.len() - (i - t)).min(8);
    let giver = if t > 0 { t - 1 } else { players - 1 };
    let mut mine = if t < players { x[i] } else { 0 };
    // gap: Play the rounds. In each, put half of `mine` on the table, and take what `giver` put there.
    for _ in 0..rounds {
        let half = mine / 2;
        unsafe { PASSED[t] = half };
        thread::sync_threads();
        mine = mine - half + unsafe { PASSED[giver] };
        thread::sync_threads();
    }
    // end
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = mine;
    }
}
