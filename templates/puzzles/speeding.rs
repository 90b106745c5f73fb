use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{kernel, launch_contract, thread, warp};

#[kernel]
#[launch_contract(domain = 1, block = (64, 1, 1))]
pub fn speeding(x: &[f32], limit: f32, out: &[DeviceAtomicU32]) {
    let i = thread::index_1d().get();
    let lane = warp::lane_id();
    // gap: Count within the warp, then add once. `warp::ballot(yes)` gives a u32 with a bit for each lane's answer.
    let too_fast = i < x.len() && x[i] > limit;
    let count = warp::ballot(too_fast).count_ones();
    if lane == 0 {
        out[0].fetch_add(count, Relaxed);
    }
    // end
}
