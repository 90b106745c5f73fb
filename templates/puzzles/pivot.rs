use cuda_device::{DisjointSlice, SharedArray, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 2, block = (32, 32, 1))]
pub fn pivot(x: &[f32], height: usize, width: usize, mut out: DisjointSlice<f32>) {
    static mut PATCH: SharedArray<f32, { 32 * 33 }> = SharedArray::UNINIT;
    let (across, down) = (thread::threadIdx_x() as usize, thread::threadIdx_y() as usize);
    let (left, top) = (thread::blockIdx_x() as usize * 32, thread::blockIdx_y() as usize * 32);
    let is_inside = top + down < height && left + across < width;
    let mut value = if is_inside { x[(top + down) * width + left + across] } else { 0.0 };
    // gap: Swap `value` with the thread whose `across` and `down` are the other way round.
    unsafe { PATCH[down * 33 + across] = value };
    thread::sync_threads();
    value = unsafe { PATCH[across * 33 + down] };
    // end
    if left + down < width && top + across < height {
        // SAFETY: that is inside `out`, and no other thread has the same row and column.
        unsafe { *out.get_unchecked_mut((left + down) * height + top + across) = value };
    }
}
