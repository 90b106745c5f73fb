use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn heats(x: &[f32], mut out: DisjointSlice<u32>) {
    static mut TIMES: SharedArray<f32, 8> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let i = thread::index_1d().get();
    let mut place: u32 = 1;
    // gap: Share this runner's time, then add 1 to `place` for each faster one. Use TIMES inside `unsafe { }`.
    let mine = if i < x.len() { x[i] } else { f32::INFINITY };
    unsafe { TIMES[t] = mine };
    thread::sync_threads();
    for other in 0..8 {
        if unsafe { TIMES[other] } < mine {
            place += 1;
        }
    }
    // end
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = place;
    }
}
