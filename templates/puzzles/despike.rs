use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn despike(x: &[f32], mut out: DisjointSlice<f32>) {
    static mut NEAR: SharedArray<f32, 10> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let i = thread::index_1d().get();
    let last = x.len() - 1;
    // gap: Fill NEAR with the block's 8 readings, and one more on each side.
    unsafe { NEAR[t + 1] = x[i.min(last)] };
    if t == 0 {
        unsafe { NEAR[0] = x[i.max(1) - 1] };
    }
    if t == 7 {
        unsafe { NEAR[9] = x[(i + 1).min(last)] };
    }
    thread::sync_threads();
    // end
    if let Some(o) = out.get_mut(thread::index_1d()) {
        let (left, own, right) = unsafe { (NEAR[t], NEAR[t + 1], NEAR[t + 2]) };
        *o = own.max(left.min(right)).min(left.max(right));
    }
}
