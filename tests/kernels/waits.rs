//! In each kernel some threads index `x` out of bounds if it is too short, and the others wait for them.
use cuda_device::atomic::{AtomicOrdering::*, DeviceAtomicU32};
use cuda_device::{DisjointSlice, SharedArray, kernel, ptx_asm, thread};

/// The first thread feeds the other warps through two mbarriers, as the producer of a matmul's pipeline does.
#[kernel]
pub fn pipeline(steps: u32, x: &[u32], mut out: DisjointSlice<u32>) {
    static mut BARRIERS: SharedArray<u64, 2> = SharedArray::UNINIT;
    static mut SLOT: SharedArray<u32, 1> = SharedArray::UNINIT;
    let (t, mut total) = (thread::threadIdx_x(), 0);
    unsafe {
        let (full, empty) = (&raw mut BARRIERS[0], &raw mut BARRIERS[1]);
        if t == 0 {
            ptx_asm!("mbarrier.init.b64 [%0], 1;", in("l") full, clobber("memory"));
            ptx_asm!("mbarrier.init.b64 [%0], %1;", in("l") empty, in("r") thread::blockDim_x() - 32, clobber("memory"));
        }
        thread::sync_threads();
        for step in 0..steps {
            if t == 0 {
                SLOT[0] = x[step as usize];
                arrive(full);
                wait(empty, step & 1);
            } else if t >= 32 {
                wait(full, step & 1);
                total += SLOT[0];
                arrive(empty);
            }
        }
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = total;
    }
}

unsafe fn arrive(barrier: *mut u64) {
    unsafe { ptx_asm!("mbarrier.arrive.b64 _, [%0];", in("l") barrier, clobber("memory")) };
}

unsafe fn wait(barrier: *mut u64, parity: u32) {
    unsafe {
        ptx_asm!(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.b64 done, [%0], %1; @!done bra again; }",
            in("l") barrier, in("r") parity, clobber("memory"),
        );
    }
}

/// Every block waits for all the others.
#[kernel]
pub fn grid_barrier(x: &[u32], arrived: &[DeviceAtomicU32], mut out: DisjointSlice<u32>) {
    if thread::threadIdx_x() == 0 {
        arrived[0].fetch_add(x[thread::blockIdx_x() as usize], Release);
        while arrived[0].load(Acquire) < thread::gridDim_x() {}
    }
    thread::sync_threads();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = 1;
    }
}

#[kernel]
pub fn named_barrier(x: &[u32], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let value = x[i.get()];
    unsafe { ptx_asm!("bar.sync 1, 64;", clobber("memory")) };
    if let Some(o) = out.get_mut(i) {
        *o = value;
    }
}

#[kernel]
pub fn guarded_trap(n: u32) {
    unsafe { ptx_asm!("{ .reg .pred bad; setp.eq.u32 bad, %0, 7; @bad trap; }", in("r") n) };
}
