use cuda_device::async_copy::{cp_async_ca_4, cp_async_commit_group, cp_async_wait_group};
use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn league(x: &[u32], mut out: DisjointSlice<u32>) {
    static mut STAGES: SharedArray<u32, 16> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d().get());
    let (players, rounds) = (out.len(), x.len() / out.len());
    // Starts to copy this player's score into the round's stage, as one group. After the last round the group is empty.
    let fetch = |round: usize| unsafe {
        if round < rounds {
            cp_async_ca_4(&raw mut STAGES[round % 2 * 8 + t], &x[round * players + i]);
        }
        cp_async_commit_group();
    };
    let score = |round: usize, rival: usize| unsafe { STAGES[round % 2 * 8 + rival] };
    let mut points = 0;
    fetch(0);
    for round in 0..rounds {
        // gap: Fetch the next round, and count this one's points. `cp_async_wait_group(n)` goes inside `unsafe { }`.
        fetch(round + 1);
        unsafe { cp_async_wait_group(1) };
        thread::sync_threads();
        for rival in 0..8 {
            points += (score(round, t) > score(round, rival)) as u32;
        }
        thread::sync_threads();
        // end
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = points;
    }
}
