// Each kernel has one bug, and setting FIXED takes it out. The lines that a fault must name are marked.
//
// `x` has 8 rows of 128, and `rows` is its tensor map, whose box is one row. `sink` maps a second output in that way.
#![allow(unused_variables, unsafe_op_in_unsafe_fn)]
use cuda_device::async_copy::*;
use cuda_device::atomic::{AtomicOrdering::*, DeviceAtomicU32};
use cuda_device::barrier::*;
use cuda_device::cluster::{self, cluster_sync};
use cuda_device::shared::cvta_generic_to_shared_offset;
use cuda_device::thread::{self, sync_threads};
use cuda_device::tma::*;
use cuda_device::wgmma::*;
use cuda_device::{SharedArray, cluster_launch, cooperative_launch, grid, kernel, launch_bounds, ptx_asm};

const FIXED: bool = false;
const ROW_BYTES: u32 = 512;
type Map = *const TmaDescriptor;
type Flags = [DeviceAtomicU32];

macro_rules! shared {
    ($name:ident: [$element:ty; $length:expr]) => {{
        static mut $name: SharedArray<$element, $length, 1024> = SharedArray::UNINIT;
        (&raw mut $name).cast::<$element>()
    }};
}

#[inline(always)]
fn tid() -> usize {
    thread::threadIdx_x() as usize
}

#[inline(always)]
unsafe fn wait(bar: *mut Barrier, parity: u32) {
    while !mbarrier_try_wait_parity(bar, parity) {}
}

/// Returns the block's tile, and two pairs of mbarriers, of which the first take one arrival and the second `count`.
#[inline(always)]
unsafe fn ring(count: u32) -> (*mut u32, *mut Barrier, *mut Barrier) {
    let (full, empty) = (shared!(FULL: [u64; 2]).cast::<Barrier>(), shared!(EMPTY: [u64; 2]).cast::<Barrier>());
    if tid() < 2 {
        mbarrier_init(full.add(tid()), 1);
        mbarrier_init(empty.add(tid()), count);
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    (shared!(TILE: [u32; 512]), full, empty)
}

#[inline(always)]
unsafe fn fetch(tile: *mut u32, rows: Map, row: usize, bar: *mut Barrier) {
    mbarrier_arrive_expect_tx(bar, 1, ROW_BYTES);
    cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, row as i32, bar);
}

/// A pair of bf16 ones.
const ONES: u32 = 0x3F80_3F80;

#[inline(always)]
unsafe fn fill(tile: *mut u32, word: u32) {
    for i in 0..4 {
        *tile.add(128 * i + tid()) = word;
    }
}

/// Adds the product of a tile's 64 rows of 16 and its first 8 rows to the sums.
#[inline(always)]
unsafe fn square([a, b, c, d]: &mut [f32; 4], tile: *mut u32) {
    let operand = cvta_generic_to_shared_offset(tile.cast()) >> 4 & 0x3fff | 8 << 16 | 16 << 32;
    ptx_asm!( // the wgmma
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;",
        inout("+f") *a, inout("+f") *b, inout("+f") *c, inout("+f") *d, in("l") operand, clobber("memory"),
    )
}

#[kernel]
pub unsafe fn read_before_the_group_wait(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, t) = (shared!(TILE: [u32; 128]), tid());
    cp_async_ca_4(tile.add(t), &x[t]); // fault
    cp_async_commit_group();
    if FIXED {
        cp_async_wait_group(0);
    }
    *out.add(t) = *tile.add(t); // fault
}

#[kernel]
pub unsafe fn group_never_committed(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, t) = (shared!(TILE: [u32; 128]), tid());
    cp_async_ca_4(tile.add(t), &x[t]); // fault
    if FIXED {
        cp_async_commit_group();
    }
    cp_async_wait_group(0);
    sync_threads();
    *out.add(t) = *tile.add(127 - t); // fault
}

#[kernel]
pub unsafe fn barrier_before_the_group_wait(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, t) = (shared!(TILE: [u32; 128]), tid());
    cp_async_ca_4(tile.add(t), &x[t]); // fault
    sync_threads();
    cp_async_wait_all();
    if FIXED {
        sync_threads();
    }
    *out.add(t) = *tile.add(127 - t); // fault
}

#[kernel]
pub unsafe fn last_group_left_in_flight(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, t) = (shared!(TILE: [u32; 256]), tid());
    for row in 0..=8 {
        if row < 8 {
            cp_async_ca_4(tile.add(row % 2 * 128 + t), &x[128 * row + t]); // fault
        }
        if row < 8 || FIXED {
            cp_async_commit_group();
        }
        cp_async_wait_group(1);
        if row > 0 {
            *out.add(t) += *tile.add((row - 1) % 2 * 128 + t); // fault
        }
    }
}

#[kernel]
pub unsafe fn cp_async_into_a_stage_in_use(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, t) = (shared!(TILE: [u32; 128]), tid());
    for row in 0..8 {
        cp_async_ca_4(tile.add(t), &x[128 * row + t]); // fault
        cp_async_wait_all();
        sync_threads();
        *out.add(t) += *tile.add(127 - t); // fault
        if FIXED {
            sync_threads();
        }
    }
}

#[kernel]
pub unsafe fn read_before_the_mbarrier_wait(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // fault
    }
    sync_threads();
    if FIXED {
        wait(full, 0);
    }
    *out.add(tid()) = *tile.add(tid()); // fault
}

#[kernel]
pub unsafe fn only_the_issuer_waits(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // fault
        wait(full, 0);
    }
    if FIXED {
        sync_threads();
    }
    *out.add(tid()) = *tile.add(tid()); // fault
}

#[kernel]
pub unsafe fn wait_on_the_other_stage(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full.add(1), 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.add(128).cast(), rows, 0, 0, full.add(1)); // fault
        fetch(tile, rows, 1, full);
    }
    wait(full, 0);
    if FIXED {
        wait(full.add(1), 0);
    }
    *out.add(tid()) = *tile.add(128 + tid()); // fault
}

#[kernel]
pub unsafe fn parity_never_flips(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    for row in 0..8 {
        if tid() == 0 {
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, row, full); // fault
        }
        wait(full, if FIXED { row as u32 & 1 } else { 0 });
        *out.add(tid()) += *tile.add(tid()); // fault
        sync_threads();
    }
}

#[kernel]
pub unsafe fn stage_released_before_a_late_read(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(128);
    for row in 0..8 {
        let (stage, parity) = (row % 2, row as u32 / 2 & 1);
        if tid() == 128 {
            wait(empty.add(stage), parity ^ 1);
            mbarrier_arrive_expect_tx(full.add(stage), 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.add(128 * stage).cast(), rows, 0, row as i32, full.add(stage)); // fault
        } else if tid() < 128 {
            let is_early = !FIXED && row == 5;
            wait(full.add(stage), parity);
            if is_early {
                mbarrier_arrive(empty.add(stage));
            }
            *out.add(tid()) += *tile.add(128 * stage + tid()); // fault
            if !is_early {
                mbarrier_arrive(empty.add(stage));
            }
        }
    }
}

#[kernel]
pub unsafe fn one_lane_releases_for_its_warp(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(4);
    for row in 0..8 {
        if tid() == 128 {
            wait(empty, row as u32 & 1 ^ 1);
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, row, full); // fault
        } else if tid() < 128 {
            wait(full, row as u32 & 1);
            *out.add(tid()) += *tile.add(tid()); // fault
            if FIXED {
                cuda_device::warp::sync_mask(u32::MAX);
            }
            if tid() % 32 == 0 {
                mbarrier_arrive(empty);
            }
        }
    }
}

#[kernel]
pub unsafe fn middle_warp_is_not_waited_for(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(if FIXED { 128 } else { 96 });
    for row in 0..2 {
        if tid() == 128 {
            wait(empty, row as u32 ^ 1);
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, row, full); // fault
        } else if tid() < 128 {
            wait(full, row as u32);
            *out.add(tid()) += *tile.add(tid() % 32); // fault
            if FIXED || tid() / 32 != 2 {
                mbarrier_arrive(empty);
            }
        }
    }
}

#[kernel]
pub unsafe fn too_many_bytes_expected(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, if FIXED { ROW_BYTES } else { 2 * ROW_BYTES }); // named
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // named
    }
    while !mbarrier_try_wait_parity(full, 0) {} // fault
    *out.add(tid()) = *tile.add(tid());
}

#[kernel]
pub unsafe fn elements_counted_for_bytes(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, if FIXED { ROW_BYTES } else { 128 }); // named
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // named
    }
    let mut tries = 0u32;
    while !mbarrier_try_wait_parity(full, 0) { // fault
        tries += 1;
    }
    flags[1].fetch_max(tries, Relaxed);
    *out.add(tid()) = *tile.add(tid());
}

#[kernel]
pub unsafe fn second_copy_not_counted(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, if FIXED { 2 * ROW_BYTES } else { ROW_BYTES }); // named
        cp_async_bulk_tensor_2d_g2s(tile.add(128).cast(), rows, 0, 1, full);
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // fault
    }
    wait(full, 0);
    *out.add(tid()) = *tile.add(tid());
}

#[kernel]
pub unsafe fn every_thread_expects_the_bytes(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if !FIXED || tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES); // fault
    }
    if tid() == 0 {
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full);
    }
    wait(full, 0);
    *out.add(tid()) = *tile.add(tid());
}

#[kernel]
pub unsafe fn producer_waits_with_the_wrong_parity(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(128);
    if tid() == 128 {
        while !mbarrier_try_wait_parity(empty, FIXED as u32) {} // either
        fetch(tile, rows, 0, full);
    } else if tid() < 128 {
        while !mbarrier_try_wait_parity(full, 0) {} // either
        *out.add(tid()) = *tile.add(tid());
        mbarrier_arrive(empty);
    }
}

/// No read races with a copy, but the second is of old data.
#[kernel]
pub unsafe fn consumer_keeps_a_stale_parity(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(128);
    for row in 0..x.len() / 512 {
        if tid() < 128 {
            while !mbarrier_try_wait_parity(full, if FIXED { row as u32 } else { 0 }) {} // fault
            *out.add(tid()) += *tile.add(128 * row * FIXED as usize + tid());
            mbarrier_arrive(empty);
        } else if tid() == 128 {
            wait(empty, row as u32 ^ 1);
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.add(128 * row).cast(), rows, 0, row as i32, full); // named
        }
    }
}

#[kernel]
pub unsafe fn count_includes_the_producer(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, _, empty) = ring(if FIXED { 128 } else { 160 });
    if tid() < 128 {
        *tile.add(tid()) = x[tid()];
        let token = mbarrier_arrive(empty);
        while !mbarrier_test_wait(empty, token) {} // fault
        *out.add(tid()) = *tile.add(127 - tid());
    }
}

#[kernel]
pub unsafe fn no_barrier_after_init(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, bar) = (shared!(TILE: [u32; 128]), shared!(BAR: [u64; 1]).cast());
    if tid() == 0 {
        mbarrier_init(bar, 128); // fault
    }
    if FIXED {
        sync_threads();
    }
    *tile.add(tid()) = x[tid()];
    mbarrier_arrive(bar); // fault
    wait(bar, 0);
    *out.add(tid()) = *tile.add(127 - tid());
}

#[kernel]
pub unsafe fn mbarrier_never_initialised(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, bar) = (shared!(TILE: [u32; 128]), shared!(BAR: [u64; 1]).cast());
    if FIXED && tid() == 0 {
        mbarrier_init(bar, 128);
    }
    sync_threads();
    *tile.add(tid()) = x[tid()];
    mbarrier_arrive(bar); // fault
    wait(bar, 0);
    *out.add(tid()) = *tile.add(127 - tid());
}

#[kernel]
pub unsafe fn store_without_a_proxy_fence(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let tile = shared!(TILE: [u32; 128]);
    *tile.add(tid()) = x[tid()]; // fault
    if FIXED {
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    if tid() == 0 {
        cp_async_bulk_tensor_2d_s2g(tile.cast(), sink, 0, 0); // fault
        cp_async_bulk_commit_group();
        cp_async_bulk_wait_group(0);
    }
}

#[kernel]
pub unsafe fn only_the_issuer_fences_and_too_soon(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let tile = shared!(TILE: [u32; 128]);
    *tile.add(tid()) = x[tid()]; // fault
    if !FIXED && tid() == 0 {
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    if tid() == 0 {
        if FIXED {
            fence_proxy_async_shared_cta();
        }
        cp_async_bulk_tensor_2d_s2g(tile.cast(), sink, 0, 0); // fault
        cp_async_bulk_commit_group();
        cp_async_bulk_wait_group(0);
    }
}

#[kernel]
pub unsafe fn store_without_a_barrier(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let tile = shared!(TILE: [u32; 128]);
    *tile.add(tid()) = x[tid()]; // fault
    fence_proxy_async_shared_cta();
    if FIXED {
        sync_threads();
    }
    if tid() == 0 {
        cp_async_bulk_tensor_2d_s2g(tile.cast(), sink, 0, 0); // fault
        cp_async_bulk_commit_group();
        cp_async_bulk_wait_group(0);
    }
}

#[kernel]
pub unsafe fn source_reused_while_it_is_stored(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let tile = shared!(TILE: [u32; 128]);
    for row in 0..8 {
        *tile.add(tid()) = x[128 * row + tid()]; // fault
        fence_proxy_async_shared_cta();
        sync_threads();
        if tid() == 0 {
            cp_async_bulk_tensor_2d_s2g(tile.cast(), sink, 0, row as i32); // fault
            cp_async_bulk_commit_group();
            if FIXED {
                cp_async_bulk_wait_group_read(0);
            }
        }
        sync_threads();
    }
}

#[kernel]
pub unsafe fn read_wait_taken_for_a_full_wait(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, _) = ring(1);
    if tid() == 0 {
        fetch(tile, rows, 0, full);
        wait(full, 0);
        cp_async_bulk_tensor_2d_s2g(tile.cast(), sink, 0, 0); // fault
        cp_async_bulk_commit_group();
        if FIXED { cp_async_bulk_wait_group(0) } else { cp_async_bulk_wait_group_read(0) }
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.add(128).cast(), sink, 0, 0, full); // fault
        wait(full, 1);
    }
    sync_threads();
    *out.add(tid()) = *tile.add(128 + tid());
}

#[kernel]
pub unsafe fn wgmma_without_a_proxy_fence(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, mut sums) = (shared!(TILE: [u32; 512]), [0f32; 4]);
    for i in 0..4 {
        *tile.add(128 * i + tid()) = ONES; // fault
    }
    if FIXED {
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    wgmma_fence();
    square(&mut sums, tile);
    wgmma_commit_group();
    wgmma_wait_group::<0>();
    *out.add(tid()) = sums[0] as u32;
}

#[kernel]
pub unsafe fn stage_released_before_the_wgmma_wait(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let ((tile, full, empty), mut sums) = (ring(1), [0f32; 4]);
    if tid() < 128 {
        fill(tile, ONES);
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    if tid() == 128 {
        wait(empty, 0);
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full); // fault
        wait(full, 0);
    } else if tid() < 128 {
        wgmma_fence();
        square(&mut sums, tile);
        wgmma_commit_group();
        if !FIXED && tid() == 77 {
            mbarrier_arrive(empty);
        }
        wgmma_wait_group::<0>();
        if FIXED && tid() == 77 {
            mbarrier_arrive(empty);
        }
        *out.add(tid()) = sums[0] as u32;
    }
}

/// One thread may release what its warpgroup read before a wgmma, but not what it reads after.
#[kernel]
pub unsafe fn scale_read_after_the_wgmma(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let ((tile, full, empty), scales, mut sums) = (ring(1), shared!(SCALES: [u32; 128]), [0f32; 4]);
    if tid() < 128 {
        fill(tile, ONES);
        fence_proxy_async_shared_cta();
    }
    sync_threads();
    for row in 0..2 {
        if tid() == 128 {
            wait(empty, row as u32 ^ 1);
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(scales.cast(), rows, 0, row, full); // fault
        } else if tid() < 128 {
            wait(full, row as u32);
            let early = if FIXED { *scales.add(tid()) } else { 0 };
            wgmma_fence();
            square(&mut sums, tile);
            wgmma_commit_group();
            wgmma_wait_group::<0>();
            *out.add(tid()) += sums[0] as u32 * if FIXED { early } else { *scales.add(tid()) }; // fault
            if tid() == 0 {
                mbarrier_arrive(empty);
            }
        }
    }
}

/// One lane may release what its warp has read with `ldmatrix`.
#[kernel]
pub unsafe fn stage_released_before_ldmatrix(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(1);
    for row in 0..2 {
        if tid() == 32 {
            wait(empty, row as u32 ^ 1);
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, row, full); // fault
        } else if tid() < 32 {
            wait(full, row as u32);
            cuda_device::warp::sync_mask(u32::MAX);
            if !FIXED && tid() == 0 {
                mbarrier_arrive(empty);
            }
            *out.add(tid()) += cuda_device::wmma::ldmatrix_x1(tile.add(tid() % 8 * 4)); // fault
            if FIXED && tid() == 0 {
                mbarrier_arrive(empty);
            }
        }
    }
}

/// A block that has waited for a multicast may exit with no cluster barrier.
#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn receiver_leaves_before_the_multicast(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let ((tile, full, _), rank) = (ring(1), cluster::block_rank());
    if tid() == 0 {
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
    }
    cluster_sync();
    if tid() == 0 && rank == 0 {
        cp_async_bulk_tensor_2d_g2s_multicast(tile.cast(), rows, 0, 0, full, 0b11); // fault
    }
    if FIXED || rank == 0 {
        sync_threads();
        wait(full, 0);
        *out.add(128 * rank as usize + tid()) = *tile.add(tid());
    }
}

#[kernel]
pub unsafe fn named_barrier_counts_too_many(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let tile = shared!(TILE: [u32; 128]);
    if tid() < 128 {
        *tile.add(tid()) = x[tid()];
        ptx_asm!("bar.sync 1, %0;", in("r") if FIXED { 128u32 } else { 160 }, clobber("memory")); // fault
        *out.add(tid()) = *tile.add(127 - tid());
    }
    sync_threads();
}

#[kernel]
pub unsafe fn named_barrier_for_half_the_writers(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, id) = (shared!(TILE: [u32; 128]), if FIXED { 1 } else { 1 + tid() as u32 / 64 });
    *tile.add(tid()) = x[tid()]; // fault
    ptx_asm!("bar.sync %0, %1;", in("r") id, in("r") if FIXED { 128u32 } else { 64 }, clobber("memory"));
    *out.add(tid()) = *tile.add(127 - tid()); // fault
}

#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn block_barrier_for_a_cluster(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, rank) = (shared!(TILE: [u32; 128]), cluster::block_rank());
    cluster_sync();
    *tile.add(tid()) = x[128 * rank as usize + tid()]; // fault
    if FIXED { cluster_sync() } else { sync_threads() }
    *out.add(128 * (rank as usize ^ 1) + tid()) = cluster::dsmem_read_u32(tile.add(tid()), rank ^ 1); // fault
    cluster_sync();
}

#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn peer_has_exited(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let ((tile, full, _), rank) = (ring(1), cluster::block_rank());
    *tile.add(tid()) = x[tid()];
    cluster_sync();
    if rank == 0 {
        if tid() == 0 {
            fetch(tile.add(128), rows, 1, full);
        }
        wait(full, 0);
        *out.add(tid()) = cluster::dsmem_read_u32(tile.add(tid()), 1); // fault
    }
    if FIXED {
        cluster_sync();
    }
}

#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn cluster_barrier_in_one_block(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (_, full, _) = ring(1);
    if FIXED || cluster::block_rank() == 0 {
        cluster_sync(); // named
    }
    if cluster::block_rank() == 1 {
        while !mbarrier_try_wait_parity(full, 0) {} // fault
        *out.add(tid()) = x[tid()];
    } else if tid() == 0 {
        mbarrier_arrive_cluster(cvta_generic_to_shared_offset(cluster::map_shared_rank(full, 1).cast()));
    }
}

#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn multicast_into_a_stage_that_the_peer_reads(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let ((tile, full, _), rank) = (ring(1), cluster::block_rank());
    cluster_sync();
    for row in 0..2 {
        if tid() == 0 {
            mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
            if rank == 0 {
                cp_async_bulk_tensor_2d_g2s_multicast(tile.cast(), rows, 0, row, full, 0b11); // fault
            }
        }
        wait(full, row as u32);
        *out.add(128 * rank as usize + tid()) += *tile.add(tid());
        if FIXED { cluster_sync() } else { sync_threads() }
    }
    cluster_sync();
}

#[kernel]
#[cooperative_launch]
pub unsafe fn no_grid_barrier(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (own, other) = (128 * thread::blockIdx_x() as usize + tid(), 128 * (1 - thread::blockIdx_x() as usize) + tid());
    *out.add(256 + own) = x[own]; // fault
    if FIXED { grid::sync() } else { sync_threads() }
    *out.add(other) = *out.add(256 + other); // fault
    grid::sync();
    *out.add(256 + own) = 0;
}

#[kernel]
#[launch_bounds(384, 1)]
pub unsafe fn more_registers_than_were_given_up(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    if tid() >= 256 {
        ptx_asm!("setmaxnreg.dec.sync.aligned.u32 %0;", in("n") if FIXED { 24 } else { 40 });
    } else {
        ptx_asm!("setmaxnreg.inc.sync.aligned.u32 240;"); // fault
        *out.add(tid()) = x[tid()];
    }
    sync_threads();
}

#[kernel]
pub unsafe fn late_handover_skips_a_consumer(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    if tid() != 0 {
        return;
    }
    let (block, slot) = (thread::blockIdx_x() as usize, out.add(16));
    for round in 0..8 {
        if block == 2 {
            while (FIXED || round != 6) && flags[0].load(Acquire) < round {}
            while flags[1].load(Acquire) < round {}
            *slot = x[round as usize]; // fault
        } else {
            while flags[2].load(Acquire) <= round {}
            *out.add(8 * block + round as usize) = *slot; // fault
        }
        flags[block].store(round + 1, Release);
    }
}

#[kernel]
pub unsafe fn both_sides_wait_in_one_helper(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, full, empty) = ring(128);
    let wait = |bar: *mut Barrier, parity: u32| while !mbarrier_try_wait_parity(bar, parity) {}; // fault
    if tid() == 128 {
        wait(empty, FIXED as u32);
        mbarrier_arrive_expect_tx(full, 1, ROW_BYTES);
        cp_async_bulk_tensor_2d_g2s(tile.cast(), rows, 0, 0, full);
    } else if tid() < 128 {
        wait(full, 0);
        *out.add(tid()) = *tile.add(tid());
    }
}

#[kernel]
pub unsafe fn block_barrier_among_the_consumers(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, _, empty) = ring(128);
    if tid() >= 128 {
        while !mbarrier_try_wait_parity(empty, 0) {} // fault
    } else {
        *tile.add(tid()) = x[tid()];
        if FIXED { ptx_asm!("bar.sync 1, 128;", clobber("memory")) } else { sync_threads() } // named
        *out.add(tid()) = *tile.add(127 - tid());
        mbarrier_arrive(empty);
    }
}

#[kernel]
pub unsafe fn producer_warp_before_the_warpgroup(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (_, _, empty) = ring(128);
    let (producer, first_consumer) = if FIXED { (128, 0) } else { (0, 32) };
    if tid() == producer {
        wait(empty, 0);
    } else if (first_consumer..first_consumer + 128).contains(&tid()) {
        wgmma_fence(); // fault
        *out.add(tid() - first_consumer) = 1;
        mbarrier_arrive(empty);
    }
}

#[kernel]
pub unsafe fn cp_async_arrival_is_not_counted(x: &[u32], rows: Map, out: *mut u32, sink: Map, flags: &Flags) {
    let (tile, _, copied) = ring(128);
    cp_async_ca_4(tile.add(tid()), &x[tid()]);
    if FIXED { cp_async_mbarrier_arrive_noinc(copied) } else { cp_async_mbarrier_arrive(copied) }
    while !mbarrier_try_wait_parity(copied, 0) {} // fault
    *out.add(tid()) = *tile.add(127 - tid());
}
