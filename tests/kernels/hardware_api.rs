// The Ampere and Hopper modules of `cuda_device`, used as their documentation says.
use cuda_device::barrier::*;
use cuda_device::cooperative_groups::{ThreadGroup, this_cluster, this_grid};
use cuda_device::tma::*;
use cuda_device::*;

/// Multiplies a 16×16 A by a 16×8 B, both of `f16` and row-major.
#[kernel]
pub unsafe fn warp_product(a: &[u32], b: &[u32], out: &mut [f32]) {
    static mut A: SharedArray<u32, 128, 16> = SharedArray::UNINIT;
    static mut B: SharedArray<u32, 64, 16> = SharedArray::UNINIT;
    let lane = thread::threadIdx_x() as usize;
    unsafe {
        let (a_tile, b_tile) = ((&raw mut A).cast::<u32>(), (&raw mut B).cast::<u32>());
        async_copy::cp_async_cg_16(a_tile.add(4 * lane), a.as_ptr().add(4 * lane));
        async_copy::cp_async_ca_8(b_tile.add(2 * lane), b.as_ptr().add(2 * lane));
        async_copy::cp_async_commit_group();
        async_copy::cp_async_wait_group(0);
        thread::sync_threads();
        let a_fragment = wmma::ldmatrix_x4(a_tile.add(lane % 16 * 8 + lane / 16 * 4));
        let b_fragment = wmma::ldmatrix_x2_trans(b_tile.add(lane % 16 * 4));
        let sums = wmma::mma_m16n8k16_f32_f16([1.0; 4], a_fragment, b_fragment);
        for j in 0..4 {
            out[mma_frag::acc_offset(lane, j)] = sums[j];
        }
    }
}

/// Multiplies a 64×16 A by the transpose of a 64×16 B, which arrive in the layout that `make_smem_desc` describes.
#[kernel]
pub unsafe fn warpgroup_product(a: &[u32], b: &[u32], out: &mut [[[f32; 8]; 4]]) {
    static mut A: SharedArray<u32, 512, 256> = SharedArray::UNINIT;
    static mut B: SharedArray<u32, 512, 256> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let mut sums = wgmma::zero_accumulator();
    unsafe {
        for i in 4 * t..4 * t + 4 {
            (A[i], B[i]) = (a[i], b[i]);
        }
        fence_proxy_async_shared_cta();
        thread::sync_threads();
        let (a, b) = (wgmma::make_smem_desc((&raw const A).cast()), wgmma::make_smem_desc((&raw const B).cast()));
        wgmma::wgmma_fence();
        wgmma::wgmma_mma_m64n64k16_f32_bf16(&mut sums, a, b);
        wgmma::wgmma_commit_group();
        wgmma::wgmma_wait_group::<0>();
    }
    out[t] = sums;
}

/// Loads the 2×2×4 box at (1, 2, 4), and stores it at (0, 1, 0).
#[kernel]
pub unsafe fn move_box(from: *const TmaDescriptor, to: *const TmaDescriptor) {
    static mut BOX: SharedArray<u32, 16, 128> = SharedArray::UNINIT;
    static mut FULL: Barrier = Barrier::UNINIT;
    unsafe {
        let full = TmaBarrierHandle::<Uninit>::from_static(&raw mut FULL).init(1);
        if thread::threadIdx_x() == 0 {
            let token = full.arrive_expect_tx(64);
            cp_async_bulk_tensor_3d_g2s((&raw mut BOX).cast(), from, 4, 2, 1, full.as_ptr().cast_mut());
            full.wait(token);
            cp_async_bulk_tensor_3d_s2g((&raw const BOX).cast(), to, 0, 1, 0);
            cp_async_bulk_commit_group();
            cp_async_bulk_wait_group(0);
        }
        full.inval();
    }
}

#[kernel]
pub unsafe fn lone_invalidation(out: &mut [u32]) {
    static mut DONE: Barrier = Barrier::UNINIT;
    let done = unsafe { ManagedBarrier::<Uninit, GeneralBarrier>::from_static(&raw mut DONE).init(64) };
    done.wait(done.arrive());
    thread::sync_threads();
    if thread::threadIdx_x() == 0 {
        unsafe { done.inval() };
    }
    out[thread::threadIdx_x() as usize] = 1;
}

#[kernel]
#[cluster_launch(2, 2, 1)]
pub unsafe fn neighbours(out: &mut [[u32; 5]]) {
    static mut OWN: SharedArray<u32, 1> = SharedArray::UNINIT;
    let (block, next) = (this_grid().block_rank(), (cluster::block_rank() + 1) % cluster::cluster_size());
    unsafe { OWN[0] = block };
    this_cluster().sync();
    let neighbour = unsafe { cluster::dsmem_read_u32((&raw const OWN).cast(), next) };
    cluster::cluster_sync();
    let position = cluster::cluster_ctaidX() + 10 * cluster::cluster_ctaidY();
    out[block as usize] = [cluster::block_rank(), position, cluster::cluster_idx(), cluster::num_clusters(), neighbour];
}

#[inline(always)]
fn rotate_three_times(x: &mut [u32]) {
    let (grid, x) = (this_grid(), x.as_mut_ptr());
    for _ in 0..3 {
        let next = unsafe { x.add(((grid.thread_rank() + 33) % grid.size()) as usize).read_volatile() };
        grid.sync();
        unsafe { x.add(grid.thread_rank() as usize).write_volatile(next) };
        grid.sync();
    }
}

#[kernel]
#[cooperative_launch]
pub fn rotate(x: &mut [u32]) {
    rotate_three_times(x);
}

#[kernel]
pub fn rotate_without_the_attribute(x: &mut [u32]) {
    rotate_three_times(x);
}
