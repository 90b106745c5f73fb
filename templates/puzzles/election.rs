use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn election(x: &[u32], out: &[DeviceAtomicU32]) {
    // gap: Count one vote. An atomic has load(Relaxed), store(value, Relaxed) and fetch_add(value, Relaxed).
    let i = thread::index_1d().get();
    if i < x.len() {
        out[x[i] as usize].fetch_add(1, Relaxed);
    }
    // end
}
