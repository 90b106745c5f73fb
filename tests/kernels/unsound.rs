use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

#[kernel]
pub fn read_at(x: &[f32], bytes: isize, mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = unsafe { *x.as_ptr().add(i.get()).byte_offset(bytes) };
    }
}

/// The pointer goes through memory, so that only running the kernel can show what it writes.
#[kernel]
pub fn write_input(x: &[f32], hidden: &mut usize) {
    unsafe {
        core::ptr::write_volatile(hidden, x.as_ptr() as usize);
        (core::ptr::read_volatile(hidden) as *mut f32).write_volatile(1.0);
    }
}

#[kernel]
pub fn overrun_shared(mut out: DisjointSlice<u32>) {
    static mut SMALL: SharedArray<u32, 32> = SharedArray::UNINIT;
    let t = thread::threadIdx_x();
    unsafe { SMALL[t as usize] = t };
    thread::sync_threads();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = unsafe { SMALL[0] };
    }
}

#[kernel]
pub fn overrun_local(at: usize, out: &mut [u32]) {
    let mut local = [0u32; 8];
    for i in 0..8 {
        local[out[i] as usize % 8] += 1;
    }
    out[0] = unsafe { *local.get_unchecked(at) };
}
