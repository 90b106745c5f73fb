use cuda_device::{
    DisjointSlice, DynamicSharedArray, LinearTiles, MatrixView32, RuntimeRowMajorTiles, kernel, launch_bounds,
    launch_contract, thread,
};

const THREADS: u32 = 96;

#[launch_bounds(THREADS, 2)]
#[kernel]
pub fn bounded(mut out: DisjointSlice<u32>) {
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = thread::blockDim_x();
    }
}

#[kernel(launch_context = context)]
#[launch_contract(domain = 1, coordinates = u32, block = (64, 1, 1))]
pub fn runs(mut out: DisjointSlice<u32, LinearTiles<3>>) {
    let i = thread::index_1d_u32(context);
    let owner = i.get();
    if let Some(mut run) = out.thread_run32(i) {
        for k in 0..run.len() {
            if let Some(mut element) = run.at(k) {
                element.write(owner);
            }
        }
    }
}

#[kernel(launch_context = context)]
#[launch_contract(domain = 2, coordinates = u32, block = (8, 4, 1),
    requires = (a.len() >= m * k, b.len() >= k * n, c.len() == m * n, k - 1 < 1_000))]
pub fn gemm(m: u64, n: u32, k: u32, a: &[f32], b: &[f32], mut c: DisjointSlice<f32, RuntimeRowMajorTiles<1, 1>>) {
    let at = thread::coord_2d_u32(context);
    let (row, col) = (MatrixView32::new(a, k).row(at.row(), k), MatrixView32::new(b, n).col(at.col(), k));
    if let (true, Some(row), Some(col)) = ((at.row() as u64) < m, row, col) {
        if let (Some(pairs), Some(mut tile)) = (row.zip_exact(col), c.tile_2d32_rt(at)) {
            let mut sum = 0.0;
            for (x, y) in pairs {
                sum += x * y;
            }
            tile.at_const::<0, 0>().write(sum);
        }
    }
}

#[kernel]
#[launch_contract(domain = 1, block = (32, 1, 1), dynamic_shared = 128)]
pub fn fixed(mut out: DisjointSlice<u32>) {
    let (tile, t) = (DynamicSharedArray::<u32>::get(), thread::threadIdx_x());
    unsafe { *tile.add(t as usize) = t };
    thread::sync_threads();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = unsafe { *tile.add(31 - t as usize) };
    }
}

#[kernel]
#[launch_contract(domain = 1, dynamic_shared_range = (64, 256))]
pub fn ranged(out: &mut [u32]) {
    out[0] = cuda_device::shared::dynamic_smem_size();
}

#[kernel]
#[launch_contract(domain = 1, min_compute_capability = (13, 0))]
pub fn futuristic() {}
