// Each family of asynchronous and cluster instructions, with operands that the tests choose.
#![allow(unsafe_op_in_unsafe_fn)]
use cuda_device::async_copy::*;
use cuda_device::atomic::{AtomicOrdering, BlockAtomicU32};
use cuda_device::barrier::*;
use cuda_device::shared::cvta_generic_to_shared_offset;
use cuda_device::tma::*;
use cuda_device::{SharedArray, cluster, cluster_launch, kernel, launch_bounds, ptx_asm, thread, warp};

const WORDS: usize = 4096;
const UNTOUCHED: u32 = 0xEEEE_EEEE;

macro_rules! shared {
    ($name:ident: [$element:ty; $length:expr], $align:literal) => {{
        static mut $name: SharedArray<$element, $length, $align> = SharedArray::UNINIT;
        (&raw mut $name).cast::<$element>()
    }};
}

#[inline(always)]
fn tid() -> usize {
    thread::threadIdx_x() as usize
}

#[inline(always)]
unsafe fn address<T>(pointer: *const T) -> u32 {
    cvta_generic_to_shared_offset(pointer.cast()) as u32
}

#[inline(always)]
unsafe fn remote<T>(pointer: *const T, rank: u32) -> u32 {
    let mapped: u32;
    ptx_asm!("mapa.shared::cluster.u32 %0, %1, %2;", out("=r") mapped, in("r") address(pointer), in("r") rank);
    mapped
}

/// Sets each word of a tile, and initialises an mbarrier that one thread will arrive at.
#[inline(always)]
unsafe fn prepare(tile: *mut u32, word: impl Fn(usize) -> u32) -> *mut Barrier {
    let bar = shared!(BAR: [u64; 1], 8).cast();
    for i in (tid()..WORDS).step_by(128) {
        *tile.add(i) = word(i);
    }
    if tid() == 0 {
        mbarrier_init(bar, 1);
    }
    fence_proxy_async_shared_cta();
    thread::sync_threads();
    bar
}

#[inline(always)]
unsafe fn wait_and_copy_out(bar: *mut Barrier, tile: *const u32, out: *mut u32) {
    while !mbarrier_try_wait_parity(bar, 0) {}
    for i in (tid()..WORDS).step_by(128) {
        *out.add(thread::blockIdx_x() as usize * WORDS + i) = *tile.add(i);
    }
}

/// Loads the box at the coordinates `at` to byte `offset` of a tile, and returns the whole tile.
#[kernel]
pub unsafe fn tensor_load(map: *const TmaDescriptor, at: &[i32], offset: usize, bytes: u32, out: *mut u32) {
    let tile = shared!(TILE: [u32; WORDS], 1024);
    let (bar, to) = (prepare(tile, |_| UNTOUCHED), tile.cast::<u8>().add(offset));
    if tid() == 0 {
        ptx_asm!("prefetch.tensormap [%0];", in("l") map);
        mbarrier_arrive_expect_tx(bar, 1, bytes);
        match *at {
            [a] => cp_async_bulk_tensor_1d_g2s(to, map, a, bar),
            [a, b] => {
                ptx_asm!("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];", in("l") map, in("r") a, in("r") b);
                cp_async_bulk_tensor_2d_g2s(to, map, a, b, bar)
            }
            [a, b, c] => cp_async_bulk_tensor_3d_g2s(to, map, a, b, c, bar),
            [a, b, c, d] => cp_async_bulk_tensor_4d_g2s(to, map, a, b, c, d, bar),
            _ => cp_async_bulk_tensor_5d_g2s(to, map, at[0], at[1], at[2], at[3], at[4], bar),
        }
    }
    wait_and_copy_out(bar, tile, out);
}

/// Stores the box at byte `offset` of the tile `x`.
#[kernel]
pub unsafe fn tensor_store(map: *const TmaDescriptor, at: &[i32], offset: usize, x: &[u32]) {
    let tile = shared!(TILE: [u32; WORDS], 1024);
    prepare(tile, |i| x[i]);
    let from = tile.cast::<u8>().add(offset);
    if tid() == 0 {
        match *at {
            [a] => cp_async_bulk_tensor_1d_s2g(from, map, a),
            [a, b] => cp_async_bulk_tensor_2d_s2g(from, map, a, b),
            [a, b, c] => cp_async_bulk_tensor_3d_s2g(from, map, a, b, c),
            [a, b, c, d] => cp_async_bulk_tensor_4d_s2g(from, map, a, b, c, d),
            _ => cp_async_bulk_tensor_5d_s2g(from, map, at[0], at[1], at[2], at[3], at[4]),
        }
        cp_async_bulk_commit_group();
        cp_async_bulk_wait_group(0);
    }
}

/// Every block combines the tile `x` with the box at (0, 0).
#[kernel]
pub unsafe fn tensor_reduce(map: *const TmaDescriptor, operation: u32, x: &[u32]) {
    let tile = shared!(TILE: [u32; WORDS], 1024);
    prepare(tile, |i| x[i]);
    macro_rules! reduce {
        ($($number:literal $text:literal)*) => {
            match operation {
                $($number => ptx_asm!($text, in("l") map, in("r") address(tile), clobber("memory")),)*
                _ => {}
            }
        };
    }
    if tid() == 0 {
        reduce! {
            0 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 0}], [%1];"
            1 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.min.bulk_group [%0, {0, 0}], [%1];"
            2 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.bulk_group [%0, {0, 0}], [%1];"
            3 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.and.bulk_group [%0, {0, 0}], [%1];"
            4 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.or.bulk_group [%0, {0, 0}], [%1];"
            5 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.xor.bulk_group [%0, {0, 0}], [%1];"
            6 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.inc.bulk_group [%0, {0, 0}], [%1];"
            7 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.dec.bulk_group [%0, {0, 0}], [%1];"
        }
        cp_async_bulk_commit_group();
        cp_async_bulk_wait_group_read(0);
    }
}

/// Rank `r` sends row `r` of 128 bytes to the blocks in `masks[r]`.
#[kernel]
#[cluster_launch(4, 1, 1)]
pub unsafe fn multicast(map: *const TmaDescriptor, masks: &[u16], out: *mut u32) {
    let (tile, rank) = (shared!(TILE: [u32; WORDS], 1024), cluster::block_rank());
    let bar = prepare(tile, |_| UNTOUCHED);
    cluster::cluster_sync();
    if tid() == 0 {
        let to = tile.add(32 * rank as usize).cast();
        cp_async_bulk_tensor_2d_g2s_multicast(to, map, 0, thread::blockIdx_x() as i32, bar, masks[rank as usize]);
        mbarrier_arrive_expect_tx(bar, 1, masks.iter().map(|mask| 128 * (*mask as u32 >> rank & 1)).sum());
    }
    wait_and_copy_out(bar, tile, out);
    cluster::cluster_sync();
}

/// Each thread copies its 16 bytes of `x` in eight ways. Those with zero fill read `sizes[t]` bytes at most.
#[kernel]
pub unsafe fn thread_copies(x: &[u32], sizes: &[u32], out: *mut u32) {
    let (tile, size) = (shared!(TILE: [u32; WORDS], 16), sizes[tid()]);
    let bar = prepare(tile, |_| UNTOUCHED);
    let (from, to) = (x.as_ptr().add(4 * tid()), |way: usize| tile.add(512 * way + 4 * tid()));
    cp_async_ca_4(to(0), from);
    cp_async_ca_8(to(1), from);
    cp_async_commit_group();
    cp_async_ca_16(to(2), from);
    cp_async_cg_16(to(3), from);
    cp_async_ca_zfill_4(to(4), from.cast(), size.min(4));
    cp_async_ca_zfill_8(to(5), from.cast(), size.min(8));
    cp_async_cg_zfill_16(to(6), from.cast(), size);
    ptx_asm!(
        "{ .reg .pred skips; .reg .b64 policy; setp.lt.u32 skips, %2, 8;
           createpolicy.fractional.L2::evict_first.b64 policy, 1.0;
           cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, skips, policy; }",
        in("r") address(to(7)), in("l") from, in("r") size, clobber("memory"),
    );
    cp_async_mbarrier_arrive(bar);
    thread::sync_threads();
    if tid() == 0 {
        mbarrier_arrive(bar);
    }
    wait_and_copy_out(bar, tile, out);
}

/// Each block loads `bytes` of its row of `x`, and passes them to the other, which stores them and adds them to `sum`.
#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn bulk_relay(x: &[u32], bytes: u32, out: *mut u32, sum: *mut u32) {
    let (first, second) = (shared!(FIRST: [u32; WORDS], 16), shared!(SECOND: [u32; WORDS], 16));
    let (bars, peer) = (shared!(BARS: [u64; 2], 8).cast::<Barrier>(), cluster::block_rank() ^ 1);
    let row = thread::blockIdx_x() as usize * WORDS;
    for i in 0..2 {
        mbarrier_init(bars.add(i), 1);
        mbarrier_arrive_expect_tx(bars.add(i), 1, bytes);
    }
    fence_proxy_async_shared_cta();
    cluster::cluster_sync();
    ptx_asm!(
        "cp.async.bulk.prefetch.L2.global [%1], %2;
         cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
        in("r") address(first), in("l") x.as_ptr().add(row), in("r") bytes, in("r") address(bars), clobber("memory"),
    );
    while !mbarrier_try_wait_parity(bars, 0) {}
    ptx_asm!(
        "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
        in("r") remote(second, peer), in("r") address(first), in("r") bytes, in("r") remote(bars.add(1), peer),
        clobber("memory"),
    );
    while !mbarrier_try_wait_parity_cluster(bars.add(1), 0) {}
    ptx_asm!(
        "cp.async.bulk.global.shared::cta.bulk_group [%0], [%2], %3;
         cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%1], [%2], %3;",
        in("l") out.add(row), in("l") sum, in("r") address(second), in("r") bytes, clobber("memory"),
    );
    cp_async_bulk_commit_group();
    cp_async_bulk_wait_group(0);
    cluster::cluster_sync();
}

/// Each thread sends a pair of `x` to the next block's tile, and adds it to that block's words 256 and 257.
#[kernel]
#[cluster_launch(4, 1, 1)]
pub unsafe fn remote_stores(x: &[u32], out: *mut u32) {
    let (tile, next) = (shared!(TILE: [u32; WORDS], 16), (cluster::block_rank() + 1) % 4);
    let (bar, i) = (prepare(tile, |_| 0), 2 * thread::index_1d().get());
    if tid() == 0 {
        mbarrier_arrive_expect_tx(bar, 1, 128 * 12);
    }
    cluster::cluster_sync();
    ptx_asm!(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%3, %4}, [%2];
         red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%1], %3, [%2];
         red.shared::cluster.add.u32 [%1 + 4], %4;",
        in("r") remote(tile.add(2 * tid()), next), in("r") remote(tile.add(256), next), in("r") remote(bar, next),
        in("r") x[i], in("r") x[i + 1], clobber("memory"),
    );
    cluster::cluster_sync();
    wait_and_copy_out(bar, tile, out);
    cluster::cluster_sync();
}

/// Each block writes its cluster's registers, and the number of each block of its cluster, which it reads from there.
#[kernel]
#[cluster_launch(2, 1, 2)]
pub unsafe fn cluster_registers(out: *mut [u32; 16]) {
    let block = (thread::blockIdx_z() * thread::gridDim_y() + thread::blockIdx_y()) * thread::gridDim_x()
        + thread::blockIdx_x();
    let number = shared!(NUMBER: [u32; 1], 4);
    *number = block;
    cluster::cluster_sync();
    macro_rules! read {
        ($text:literal $(, $input:expr)?) => {{
            let value: u32;
            ptx_asm!($text, out("=r") value $(, in("r") $input)?);
            value
        }};
    }
    let of = |rank| cluster::dsmem_read_u32(number, rank);
    *out.add(block as usize) = [
        cluster::cluster_ctaidX(), cluster::cluster_ctaidY(), cluster::cluster_ctaidZ(),
        cluster::cluster_nctaidX(), cluster::cluster_nctaidY(), cluster::cluster_nctaidZ(),
        read!("mov.u32 %0, %%cluster_ctarank;"), read!("mov.u32 %0, %%cluster_nctarank;"),
        cluster::cluster_idx(), cluster::num_clusters(),
        read!("getctarank.shared::cluster.u32 %0, %1;", address(number)),
        read!("getctarank.shared::cluster.u32 %0, %1;", remote(number, 2)),
        of(0), of(1), of(2), of(3),
    ];
    cluster::cluster_sync();
}

/// Runs steps of an operation and its operand on one mbarrier. After each, `out` says whether an odd phase is current,
/// and gives the pending count that the step saw, if it was an arrival that may not complete the phase.
#[kernel]
pub unsafe fn mbarrier_script(count: u32, steps: &[[u32; 2]], out: *mut [u32; 2]) {
    let bar = shared!(BAR: [u64; 1], 8).cast::<Barrier>();
    mbarrier_init(bar, count);
    for (i, &[operation, n]) in steps.iter().enumerate() {
        let (at, mut pending) = (address(bar), 0u32);
        match operation {
            0 => ptx_asm!("mbarrier.arrive.shared.b64 _, [%0], %1;", in("r") at, in("r") n, clobber("memory")),
            1 => ptx_asm!("mbarrier.arrive_drop.shared.b64 _, [%0], %1;", in("r") at, in("r") n, clobber("memory")),
            2 => ptx_asm!("mbarrier.expect_tx.shared.b64 [%0], %1;", in("r") at, in("r") n, clobber("memory")),
            3 => ptx_asm!("mbarrier.complete_tx.shared.b64 [%0], %1;", in("r") at, in("r") n, clobber("memory")),
            4 => _ = mbarrier_arrive_expect_tx(bar, 1, n),
            _ => ptx_asm!(
                "{ .reg .b64 token; mbarrier.arrive.noComplete.shared.b64 token, [%1], %2;
                   mbarrier.pending_count.b64 %0, token; }",
                out("=r") pending, in("r") at, in("r") n, clobber("memory"),
            ),
        }
        let is_odd: u32;
        ptx_asm!(
            "{ .reg .pred done; mbarrier.test_wait.parity.b64 done, [%1], 0; selp.u32 %0, 1, 0, done; }",
            out("=r") is_odd, in("l") bar as u64, clobber("memory"),
        );
        *out.add(i) = [is_odd, pending];
    }
    mbarrier_inval(bar);
}

/// Each pair of warps counts, `and`s and `or`s its votes at a barrier of its own. Each warp also elects a lane.
#[kernel]
pub unsafe fn named_votes(votes: &[u32], out: *mut [u32; 4]) {
    let i = thread::index_1d().get();
    let (count, all, any, leader): (u32, u32, u32, u32);
    ptx_asm!(
        "{ .reg .pred vote, p; setp.ne.u32 vote, %4, 0; bar.red.popc.u32 %0, %5, 64, vote;
           barrier.red.and.pred p, %5, 64, vote; selp.u32 %1, 1, 0, p;
           bar.red.or.pred p, %5, 64, !vote; selp.u32 %2, 1, 0, p;
           elect.sync %3|p, 0xffffffff; }",
        out("=r") count, out("=r") all, out("=r") any, out("=r") leader,
        in("r") votes[i], in("r") 1 + tid() as u32 / 64,
    );
    *out.add(i) = [count, all, any, leader];
}

/// Two warpgroups take turns to update one row, as FlashAttention-3's do, with registers from a third.
#[kernel]
#[launch_bounds(384, 1)]
pub unsafe fn ping_pong(rounds: u32, out: *mut u32) {
    let (row, t) = (shared!(ROW: [u32; 128], 4), tid() % 128);
    let side = warp::shuffle(tid() as u32 / 128, 0);
    if side == 2 {
        ptx_asm!("setmaxnreg.dec.sync.aligned.u32 24;");
        return;
    }
    ptx_asm!("setmaxnreg.inc.sync.aligned.u32 240;");
    if side == 1 {
        *row.add(t) = t as u32;
        ptx_asm!("bar.arrive 1, 256;", clobber("memory"));
    }
    for _ in 0..rounds {
        ptx_asm!("bar.sync %0, 256;", in("r") 1 + side, clobber("memory"));
        let own = row.add(t ^ (127 * side as usize));
        *own = (*own).wrapping_mul(3 + 2 * side).wrapping_add(1);
        ptx_asm!("bar.arrive %0, 256;", in("r") 2 - side, clobber("memory"));
    }
    if side == 0 {
        ptx_asm!("bar.sync 1, 256;", clobber("memory"));
        *out.add(128 * thread::blockIdx_x() as usize + t) = *row.add(t);
    }
}

/// The first warp fills a row and only arrives. The others wait for it, with a count or, wrongly, with none.
#[kernel]
pub unsafe fn wait_for_a_row(has_count: bool, out: *mut u32) {
    let row = shared!(ROW: [u32; 32], 4);
    if tid() < 32 {
        *row.add(tid()) = 3 * tid() as u32;
        ptx_asm!("bar.arrive 1, 96;", clobber("memory"));
    } else {
        if has_count {
            ptx_asm!("bar.sync 1, 96;", clobber("memory"));
        } else {
            ptx_asm!("bar.sync 1;", clobber("memory"));
        }
        *out.add(tid() - 32) = *row.add(tid() % 32);
    }
    thread::sync_threads();
}

/// Each block reads its neighbour's word. Without `starts` and `ends`, the neighbour may not be running by then.
#[kernel]
#[cluster_launch(2, 1, 1)]
pub unsafe fn neighbours(starts: bool, ends: bool, out: *mut u32) {
    let (word, rank) = (shared!(WORD: [u32; 1], 4), cluster::block_rank());
    if starts {
        cluster::cluster_sync();
    }
    *cluster::map_shared_rank_mut(word, rank ^ 1) = rank;
    if ends {
        cluster::cluster_sync();
        *out.add(rank as usize) = *word;
    }
}

/// The first lane of each warp runs its own steps, of which each is a warp, an action and an operand.
///
/// A flag is an mbarrier or an atomic. It is set once, and a wait for it comes later in the steps than that.
#[kernel]
pub unsafe fn handovers(steps: &[[u32; 3]], uses_mbarriers: bool, out: *mut u32) {
    let (cells, flags) = (shared!(CELLS: [u32; 32], 4), shared!(FLAGS: [u64; 128], 8));
    if uses_mbarriers {
        mbarrier_init(flags.add(tid()).cast(), 1);
    } else {
        *flags.add(tid()) = 0;
    }
    if tid() < 32 {
        *cells.add(tid()) = 0;
    }
    thread::sync_threads();
    for &[owner, action, operand] in steps {
        let (cell, flag) = (cells.add(operand as usize % 32), flags.add(operand as usize));
        match action {
            _ if tid() != 32 * owner as usize => {}
            0 => *out.add(tid()) += *cell,
            1 => *cell = thread::threadIdx_x() + 1,
            2 if uses_mbarriers => _ = mbarrier_arrive(flag.cast()),
            2 => BlockAtomicU32::from_ptr(flag.cast()).store(1, AtomicOrdering::Release),
            _ if uses_mbarriers => while !mbarrier_try_wait_parity(flag.cast(), 0) {},
            _ => while BlockAtomicU32::from_ptr(flag.cast()).load(AtomicOrdering::Acquire) == 0 {},
        }
    }
}
