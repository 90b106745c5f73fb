use cuda_device::barrier::{self, Barrier};
use cuda_device::tma::{self, TmaDescriptor};
use cuda_device::{DisjointSlice, SharedArray, cluster, cluster_launch, cooperative_launch, grid, kernel, thread};

const COPIES: u32 = 1;

/// Block (x, y) copies one box of 16 rows and 64 columns of 2 bytes.
#[inline(always)]
unsafe fn copy_box(source: *const TmaDescriptor, target: *const TmaDescriptor) {
    static mut TILE: SharedArray<u16, { 16 * 64 }, 1024> = SharedArray::UNINIT;
    static mut FULL: Barrier = Barrier::UNINIT;
    let (col, row) = (64 * thread::blockIdx_x() as i32, 16 * thread::blockIdx_y() as i32);
    unsafe {
        let tile = SharedArray::as_raw_mut_ptr(&raw mut TILE).cast::<u8>();
        barrier::mbarrier_init(&raw mut FULL, 1);
        barrier::fence_proxy_async_shared_cta();
        barrier::mbarrier_arrive_expect_tx(&raw const FULL, 1, 2 * 16 * 64);
        tma::cp_async_bulk_tensor_2d_g2s(tile, source, col, row, &raw mut FULL);
        while !barrier::mbarrier_try_wait_parity(&raw const FULL, 0) {}
        if COPIES > 0 {
            tma::cp_async_bulk_tensor_2d_s2g(tile, target, col, row);
            tma::cp_async_bulk_commit_group();
            tma::cp_async_bulk_wait_group(0);
        }
    }
}

#[kernel]
pub unsafe fn by_pointer(source: *const TmaDescriptor, target: *const TmaDescriptor) {
    unsafe { copy_box(source, target) }
}

#[kernel]
pub unsafe fn by_value(#[grid_constant] source: &TmaDescriptor, #[grid_constant] target: &TmaDescriptor) {
    unsafe { copy_box(source, target) }
}

#[kernel]
pub fn before_an_output(#[grid_constant] _map: &TmaDescriptor, x: &[f32], mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = x[i.get()];
    }
}

#[kernel]
pub fn several(_maps: &[TmaDescriptor]) {}

#[kernel]
#[cluster_launch(16, 1, 1)]
pub fn ranks(mut out: DisjointSlice<u32>) {
    cluster::cluster_sync();
    if let Some((o, _)) = out.get_mut_indexed() {
        *o = cluster::block_rank();
    }
}

#[kernel]
#[cluster_launch(8, 4, 1)]
pub fn oversized() {}

/// Each thread reads what a thread of the opposite block wrote.
#[kernel]
#[cooperative_launch]
pub unsafe fn mirror(scratch: *mut u32, out: *mut u32) {
    let (i, n) = (thread::index_1d().get(), (thread::gridDim_x() * thread::blockDim_x()) as usize);
    unsafe {
        *scratch.add(i) = i as u32;
        grid::sync();
        *out.add(i) = *scratch.add(n - 1 - i);
    }
}
