#![feature(f16)]
use cuda_device::atomic::AtomicOrdering::*;
use cuda_device::atomic::*;
use cuda_device::{DisjointSlice, SharedArray, kernel, thread, threadfence};

/// The slice is a shared one, so only the PTX shows that it is written.
#[kernel]
pub fn tickets(counter: &[u32], mut out: DisjointSlice<u32>) {
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = unsafe { &*(counter.as_ptr() as *const DeviceAtomicU32) }.fetch_add(1, Relaxed);
    }
}

#[kernel]
pub fn histogram(x: &[u8], bins: &[DeviceAtomicU32]) {
    static mut OWN: SharedArray<u32, 256> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d().get());
    unsafe { OWN[t] = 0 };
    thread::sync_threads();
    if i < x.len() {
        unsafe { BlockAtomicU32::from_ptr(&raw mut OWN[x[i] as usize]) }.fetch_add(1, Relaxed);
    }
    thread::sync_threads();
    bins[t].fetch_add(unsafe { OWN[t] }, Relaxed);
}

#[kernel]
pub fn locked(lock: &[DeviceAtomicU32], total: *mut u64) {
    while lock[0].compare_exchange(0, 1, Acquire, Relaxed).is_err() {}
    unsafe { total.write_volatile(total.read_volatile() + thread::index_1d().get() as u64) };
    threadfence();
    lock[0].store(0, Release);
}

#[kernel]
pub fn rusts_own(counter: &[core::sync::atomic::AtomicU64]) {
    counter[0].fetch_add(3, core::sync::atomic::Ordering::SeqCst);
}

macro_rules! integers {
    ($($name:ident $atomic:ident $int:ident),*) => {$(
        #[kernel]
        pub fn $name(x: &[$int], cells: &[$atomic]) {
            let v = x[thread::index_1d().get()];
            cells[0].fetch_add(v, Relaxed);
            cells[1].fetch_sub(v, Acquire);
            cells[2].fetch_and(v | 0x70, Release);
            cells[3].fetch_or(v & 0x707, AcqRel);
            cells[4].fetch_xor(v, SeqCst);
            cells[5].fetch_min(v, Relaxed);
            cells[6].fetch_max(v, Relaxed);
            cells[8].fetch_add(cells[7].swap(v, AcqRel), Relaxed);
            let mut seen = cells[9].load(Acquire);
            while let Err(now) = cells[9].compare_exchange(seen, seen.wrapping_add(v), SeqCst, Relaxed) {
                seen = now;
            }
        }
    )*};
}

macro_rules! floats {
    ($($name:ident $atomic:ident $float:ident),*) => {$(
        #[kernel]
        pub fn $name(x: &[$float], cells: &[$atomic]) {
            let v = x[thread::index_1d().get()];
            cells[0].fetch_add(v, Relaxed);
            cells[1].fetch_sub(v, SeqCst);
            cells[3].fetch_add(cells[2].swap(v, AcqRel), Release);
            cells[5].store(cells[4].load(SeqCst), SeqCst);
        }
    )*};
}

integers! {
    block_u32 BlockAtomicU32 u32, device_u32 DeviceAtomicU32 u32, system_u32 SystemAtomicU32 u32,
    block_i32 BlockAtomicI32 i32, device_i32 DeviceAtomicI32 i32, system_i32 SystemAtomicI32 i32,
    block_u64 BlockAtomicU64 u64, device_u64 DeviceAtomicU64 u64, system_u64 SystemAtomicU64 u64,
    block_i64 BlockAtomicI64 i64, device_i64 DeviceAtomicI64 i64, system_i64 SystemAtomicI64 i64
}

floats! {
    block_f16 BlockAtomicF16 f16, device_f16 DeviceAtomicF16 f16, system_f16 SystemAtomicF16 f16,
    block_f32 BlockAtomicF32 f32, device_f32 DeviceAtomicF32 f32, system_f32 SystemAtomicF32 f32,
    block_f64 BlockAtomicF64 f64, device_f64 DeviceAtomicF64 f64, system_f64 SystemAtomicF64 f64
}
