use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (8, 1, 1))]
pub fn odometer(x: &[f32], mut out: DisjointSlice<f32>) {
    // gap: Find this thread's day, and write how far the car went on it.
    let index = thread::index_1d();
    let i = index.get();
    if let Some(o) = out.get_mut(index) {
        let before = if i > 0 { x[i - 1] } else { 0.0 };
        *o = x[i] - before;
    }
    // end
}
