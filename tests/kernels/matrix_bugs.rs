//! Kernels for the tensor cores. Each is correct if `bug` is 0, and otherwise makes one mistake.
#![feature(f16)]

use cuda_device::barrier::fence_proxy_async_shared_cta;
use cuda_device::wgmma::{make_smem_desc, wgmma_commit_group, wgmma_fence, wgmma_wait_group};
use cuda_device::wmma::{ldmatrix_x2_trans, ldmatrix_x4, mma_m16n8k16_f32_f16};
use cuda_device::{DisjointSlice, SharedArray, kernel, ptx_asm, thread};

/// Multiplies an A of only 8 rows by B, which follows it in `x`. The other rows of the tile are never written.
#[kernel]
pub fn by_warp(bug: u32, x: &[f16], mut out: DisjointSlice<[f32; 2]>) {
    static mut TILE: SharedArray<f16, 384, 16> = SharedArray::UNINIT;
    let lane = thread::threadIdx_x() as usize;
    unsafe {
        for i in 0..8 {
            TILE[32 * i + lane + i / 4 * 128] = x[32 * i + lane];
        }
        if bug != 1 {
            thread::sync_threads();
        }
        let tile = (&raw const TILE).cast::<f16>();
        let start = match bug {
            2 => tile.add(4),
            3 => x.as_ptr(),
            4 => tile.add(256),
            _ => tile,
        };
        let a = ldmatrix_x4(start.add(lane % 16 * 16 + lane / 16 * 8).cast());
        let b = ldmatrix_x2_trans(tile.add(256 + lane % 16 * 8).cast());
        if bug == 5 && lane == 7 {
            return;
        }
        let d = mma_m16n8k16_f32_f16([0.0; 4], a, b);
        if let Some(o) = out.get_mut(thread::index_1d()) {
            *o = if bug == 6 { [d[2], d[3]] } else { [d[0], d[1]] };
        }
    }
}

#[inline(always)]
unsafe fn multiply(d: &mut [f32; 4], a: [u32; 4], b: u64) {
    unsafe {
        ptx_asm!(
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, 0;",
            inout("+f") d[0], inout("+f") d[1], inout("+f") d[2], inout("+f") d[3],
            in("r") a[0], in("r") a[1], in("r") a[2], in("r") a[3], in("l") b,
        );
    }
}

/// Adds up `steps` products, and halves the sums after each. `x` has the fragments of A, and step `s` has `s + 1` as B.
#[kernel]
pub fn by_warpgroup(bug: u32, steps: usize, x: &[[u32; 4]], mut out: DisjointSlice<[f32; 4]>) {
    static mut TILE: SharedArray<f16, 128, 256> = SharedArray::UNINIT;
    let (t, tile) = (thread::threadIdx_x() as usize, (&raw mut TILE).cast::<f16>());
    let mut d = [0.0; 4];
    unsafe {
        let descriptor = make_smem_desc(tile.cast());
        let descriptor = match bug {
            1 => descriptor + 1000,
            2 => descriptor + 8,
            3 => descriptor + t as u64 / 32,
            _ => descriptor,
        };
        for step in 0..steps {
            if bug != 11 {
                *tile.add(t) = (step + 1) as f16;
            }
            if bug != 4 {
                fence_proxy_async_shared_cta();
            }
            thread::sync_threads();
            let a = x[128 * step + t];
            if bug != 5 && (bug != 6 || step == 0) {
                wgmma_fence();
            }
            multiply(&mut d, a, descriptor);
            if bug != 7 {
                wgmma_commit_group();
            }
            if bug == 10 {
                *tile.add(t) = 0.0;
            }
            match bug {
                8 => wgmma_wait_group::<1>(),
                9 => {}
                _ => wgmma_wait_group::<0>(),
            }
            d = [d[0] * 0.5, d[1] * 0.5, d[2] * 0.5, d[3] * 0.5];
            thread::sync_threads();
        }
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = d;
    }
}

/// Keeps one wgmma in flight while it starts the next, which is safe only if the two have different registers for A.
#[kernel]
pub fn overlapped(bug: u32, steps: usize, x: &[[u32; 4]], mut out: DisjointSlice<[f32; 4]>) {
    static mut TILE: SharedArray<f16, 128, 256> = SharedArray::UNINIT;
    let (t, tile) = (thread::threadIdx_x() as usize, (&raw mut TILE).cast::<f16>());
    let mut d = [0.0; 4];
    unsafe {
        *tile.add(t) = 1.0;
        fence_proxy_async_shared_cta();
        thread::sync_threads();
        for step in 0..steps / 2 {
            let even = x[256 * step + t];
            wgmma_fence();
            multiply(&mut d, even, make_smem_desc(tile.cast()));
            wgmma_commit_group();
            wgmma_wait_group::<1>();
            let odd = x[256 * step + 128 + t];
            wgmma_fence();
            multiply(&mut d, odd, make_smem_desc(tile.cast()));
            wgmma_commit_group();
            if bug == 0 {
                wgmma_wait_group::<1>();
            }
        }
        wgmma_wait_group::<0>();
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = d;
    }
}

#[inline(never)]
unsafe fn multiply_in_memory(d: &mut [f32; 4], a: &[u32; 4], b: u64) {
    unsafe { multiply(d, *a, b) }
}

/// Has no bug. Its sums are on the stack, so the compiler loads and stores them around each wgmma.
#[kernel]
pub fn spilled(bug: u32, steps: usize, x: &[[u32; 4]], mut out: DisjointSlice<[f32; 4]>) {
    static mut TILE: SharedArray<f16, 128, 256> = SharedArray::UNINIT;
    let (t, tile) = (thread::threadIdx_x() as usize, (&raw mut TILE).cast::<f16>());
    let mut d = [[0.0; 4]; 2];
    unsafe {
        *tile.add(t) = 1.0;
        fence_proxy_async_shared_cta();
        thread::sync_threads();
        for step in 0..steps {
            let rows = x[128 * step + t];
            wgmma_fence();
            multiply(&mut d[bug as usize % 2], rows, make_smem_desc(tile.cast()));
            multiply_in_memory(&mut d[bug as usize % 2], &rows, make_smem_desc(tile.cast()));
            wgmma_commit_group();
            wgmma_wait_group::<0>();
        }
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = d[0];
    }
}
