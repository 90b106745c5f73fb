//! `c = a @ b` in f16 or bf16 on Hopper's tensor cores. Launch a block of 384 threads for each multiprocessor:
//!
//!     inputs = rk.tensor_map(a, (128, 64), swizzle=128), rk.tensor_map(b, (64, 64), swizzle=128)
//!     gemm_f16[132, 384](*inputs, rk.tensor_map(c, (16, 64), swizzle=128, mutable=True), m, n, k)
//!
//! `a` is `m` by `k`, and `b` is `k` by `n`. The maps need `n` and `k` to be multiples of 8, but no more than that:
//! TMA reads zeros past the edges of `a` and `b`, and does not write past those of `c`. Any even number of blocks will
//! do. A kernel cannot look inside a map, so the boxes, the swizzles, the dtype and the sizes must be as stated here.
//!
//! A block computes tiles of 128 by 256, one after another. Its first warpgroup is the producer, which keeps a ring of
//! stages filled. The other two are consumers, which each multiply 64 of the rows. The two blocks of a cluster have
//! tiles one above the other, so each fetches half of their columns of `b` for both.

use cuda_device::barrier::{self, Barrier};
use cuda_device::shared::cvta_generic_to_shared_offset as shared_address;
use cuda_device::tma::{self, TmaDescriptor};
use cuda_device::{SharedArray, cluster, cluster_launch, kernel, launch_bounds, launch_contract, ptx_asm};
use cuda_device::{tcgen05, thread, warp, wgmma};

/// How many steps along `k` shared memory holds. Each is 64 deep.
const STAGES: u32 = 4;
/// The clusters go through this many rows of tiles together, so that they share their inputs in the L2 cache.
const BAND: u32 = 8;
/// The bytes of the boxes of `a`, `b` and `c`. Every box has rows of 64 elements, which the swizzle permutes.
const A_BOX: usize = 128 * 128;
const B_BOX: usize = 64 * 128;
const C_BOX: usize = 16 * 128;
const CONSUMER_WARPS: usize = 8;
const _: () = assert!(STAGES >= 2 && BAND >= 1);

/// Counts the steps along `k` that a block has made, over all its tiles. Each step takes the ring's next stage.
#[derive(Clone, Copy)]
struct Turn(u32);

impl Turn {
    #[inline(always)]
    fn stage(self) -> usize {
        (self.0 % STAGES) as usize
    }

    /// Flips on each trip round the ring, as the phases of the stage's barriers do.
    #[inline(always)]
    fn phase(self) -> u32 {
        self.0 / STAGES % 2
    }
}

/// A block's shared memory.
struct Shared {
    a: *mut u8,
    b: *mut u8,
    c: *mut u8,
    /// For each stage, a barrier whose phase ends when the stage's bytes have all arrived.
    full: *mut Barrier,
    /// For each stage, a barrier whose phase ends when the consumers of both blocks have read the stage.
    empty: *mut Barrier,
}

/// Gives the top row and the left column of each of this block's tiles. It counts in a cluster's pairs of tiles.
struct Tiles {
    next: u32,
    stride: u32,
    down: u32,
    across: u32,
}

impl Tiles {
    #[inline(always)]
    fn new(m: u32, n: u32) -> Self {
        let (down, across, cluster) = (m.div_ceil(256), n.div_ceil(256), thread::blockIdx_x() / 2);
        // The clusters that would not shorten the longest queue of tiles stay idle, which leaves whole bands.
        let rounds = (down * across).div_ceil((thread::gridDim_x() / 2).max(1));
        let stride = (down * across).div_ceil(rounds.max(1));
        Self { next: if cluster < stride { cluster } else { u32::MAX }, stride, down, across }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<(u32, u32)> {
        if self.next >= self.down * self.across {
            return None;
        }
        // `max` only shows the compiler that no divisor is zero, so that the kernel has no panics to check for.
        let per_band = (BAND * self.across).max(1);
        let (band, within) = (self.next / per_band, self.next % per_band);
        let height = (self.down - band * BAND).min(BAND).max(1);
        let (row, col) = (band * BAND + within % height, within / height);
        // Every other band runs backwards, to start with the columns that are still in the cache.
        let col = if band % 2 == 1 { self.across - 1 - col } else { col };
        self.next += self.stride;
        Some((256 * row + 128 * cluster::block_rank(), 256 * col))
    }
}

/// Fills the ring. A whole warp runs this, so that ptxas can keep the addresses in uniform registers.
#[inline(always)]
unsafe fn produce(shared: &Shared, a: &TmaDescriptor, b: &TmaDescriptor, mut tiles: Tiles, steps: u32) {
    let (mut turn, mut is_reversed, rank) = (Turn(0), false, cluster::block_rank());
    while let Some((top, left)) = tiles.next() {
        for step in 0..steps {
            let (stage, depth) = (turn.stage(), 64 * if is_reversed { steps - 1 - step } else { step } as i32);
            unsafe {
                // A new barrier counts as having ended a phase 1, so the first trip round the ring does not wait.
                while !barrier::mbarrier_try_wait_parity(shared.empty.add(stage), turn.phase() ^ 1) {}
                if warp::is_elected_sync(u32::MAX) {
                    let full = shared.full.add(stage);
                    barrier::mbarrier_arrive_expect_tx(full, 1, (A_BOX + 4 * B_BOX) as u32);
                    tma::cp_async_bulk_tensor_2d_g2s(shared.a.add(stage * A_BOX), a, depth, top as i32, full);
                    for half in 0..2 {
                        let part = 2 * rank + half;
                        let (target, col) = (shared.b.add((4 * stage + part as usize) * B_BOX), left + 64 * part);
                        tma::cp_async_bulk_tensor_2d_g2s_multicast(target, b, col as i32, depth, full, 0b11);
                    }
                }
            }
            turn.0 += 1;
        }
        // Every other tile goes backwards along `k`, to start with the inputs that are still in the cache.
        is_reversed = !is_reversed;
    }
}

/// Returns the descriptor by which `wgmma` finds an operand in shared memory. Its fields count in 16 bytes.
#[inline(always)]
unsafe fn descriptor(start: *const u8) -> u64 {
    let address = (unsafe { shared_address(start) } & 0x3ffff) / 16;
    let (to_next_box, to_next_8_rows, swizzle_128) = (B_BOX as u64 / 16, 8 * 128 / 16, 1);
    address | to_next_box << 16 | to_next_8_rows << 32 | swizzle_128 << 62
}

/// Starts multiplying 64 by 16 elements of `a` with 16 by 256 of `b`. The product adds to the sums, or replaces them.
///
/// A thread has 128 of the sums. That is more operands than cuda-oxide's `ptx_asm!` takes, so they are the PTX
/// registers `d0` to `d127`, which `gemm` declares. The last `1` says that the rows of `b` run along `n`.
#[inline(always)]
unsafe fn multiply<const BF16: bool>(a: u64, b: u64, adds: bool) {
    unsafe {
        if BF16 {
            ptx_asm!(
                "{ .reg .pred adds; setp.ne.u32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 { \
                d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10, d11, d12, d13, d14, d15, d16, d17, d18, d19, d20, d21, \
                d22, d23, d24, d25, d26, d27, d28, d29, d30, d31, d32, d33, d34, d35, d36, d37, d38, d39, d40, d41, \
                d42, d43, d44, d45, d46, d47, d48, d49, d50, d51, d52, d53, d54, d55, d56, d57, d58, d59, d60, d61, \
                d62, d63, d64, d65, d66, d67, d68, d69, d70, d71, d72, d73, d74, d75, d76, d77, d78, d79, d80, d81, \
                d82, d83, d84, d85, d86, d87, d88, d89, d90, d91, d92, d93, d94, d95, d96, d97, d98, d99, d100, d101, \
                d102, d103, d104, d105, d106, d107, d108, d109, d110, d111, d112, d113, d114, d115, d116, d117, d118, \
                d119, d120, d121, d122, d123, d124, d125, d126, d127 }, \
                %0, %1, adds, 1, 1, 0, 1; }",
                in("l") a, in("l") b, in("r") adds as u32, clobber("memory"),
            );
        } else {
            ptx_asm!(
                "{ .reg .pred adds; setp.ne.u32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 { \
                d0, d1, d2, d3, d4, d5, d6, d7, d8, d9, d10, d11, d12, d13, d14, d15, d16, d17, d18, d19, d20, d21, \
                d22, d23, d24, d25, d26, d27, d28, d29, d30, d31, d32, d33, d34, d35, d36, d37, d38, d39, d40, d41, \
                d42, d43, d44, d45, d46, d47, d48, d49, d50, d51, d52, d53, d54, d55, d56, d57, d58, d59, d60, d61, \
                d62, d63, d64, d65, d66, d67, d68, d69, d70, d71, d72, d73, d74, d75, d76, d77, d78, d79, d80, d81, \
                d82, d83, d84, d85, d86, d87, d88, d89, d90, d91, d92, d93, d94, d95, d96, d97, d98, d99, d100, d101, \
                d102, d103, d104, d105, d106, d107, d108, d109, d110, d111, d112, d113, d114, d115, d116, d117, d118, \
                d119, d120, d121, d122, d123, d124, d125, d126, d127 }, \
                %0, %1, adds, 1, 1, 0, 1; }",
                in("l") a, in("l") b, in("r") adds as u32, clobber("memory"),
            );
        }
    }
}

/// Rounds the sums `2 * PAIR` and `2 * PAIR + 1`, and packs them.
#[inline(always)]
unsafe fn rounded<const BF16: bool, const PAIR: u32>() -> u32 {
    let packed: u32;
    unsafe {
        if BF16 {
            ptx_asm!("cvt.rn.bf16x2.f32 %0, d%1, d%2;", out("=r") packed, in("n") 2 * PAIR + 1, in("n") 2 * PAIR);
        } else {
            ptx_asm!("cvt.rn.f16x2.f32 %0, d%1, d%2;", out("=r") packed, in("n") 2 * PAIR + 1, in("n") 2 * PAIR);
        }
    }
    packed
}

/// A warp's 16 rows of a finished tile, which are stored in four parts of 64 columns.
struct Results {
    parts: [[u32; 16]; 4],
    remaining: usize,
    top: u32,
    left: u32,
}

impl Results {
    #[inline(always)]
    unsafe fn from_sums<const BF16: bool>(top: u32, left: u32) -> Self {
        macro_rules! part {
            ($($pair:literal)*) => { [$(unsafe { rounded::<BF16, $pair>() }),*] };
        }
        let parts = [
            part!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            part!(16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31),
            part!(32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47),
            part!(48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63),
        ];
        Self { parts, remaining: 4, top, left }
    }

    /// Stores the next part, through shared memory.
    #[inline(always)]
    unsafe fn store_part(&mut self, shared: &Shared, c: &TmaDescriptor) {
        let (warp, lane) = (thread::threadIdx_x() / 32 - 4, warp::lane_id() as usize);
        let [part, second, third, fourth] = self.parts;
        unsafe {
            // The warp takes turns with two buffers, so only the copy before the last must have been read.
            let buffer = shared.c.add((2 * warp as usize + self.remaining % 2) * C_BOX);
            tma::cp_async_bulk_wait_group_read(1);
            warp::sync_mask(u32::MAX);
            // Each `stmatrix` stores 16 columns. The XOR is the swizzle, which TMA undoes.
            let target = |i: usize| buffer.add(128 * (lane % 16) + 16 * ((2 * i + lane / 16) ^ (lane % 8)));
            tcgen05::stmatrix_m8n8_x4(target(0), part[0], part[1], part[2], part[3]);
            tcgen05::stmatrix_m8n8_x4(target(1), part[4], part[5], part[6], part[7]);
            tcgen05::stmatrix_m8n8_x4(target(2), part[8], part[9], part[10], part[11]);
            tcgen05::stmatrix_m8n8_x4(target(3), part[12], part[13], part[14], part[15]);
            barrier::fence_proxy_async_shared_cta();
            warp::sync_mask(u32::MAX);
            if lane == 0 {
                tma::cp_async_bulk_tensor_2d_s2g(buffer, c, self.left as i32, (self.top + 16 * warp) as i32);
                tma::cp_async_bulk_commit_group();
            }
        }
        // The parts move up, because an array that is indexed at run time cannot stay in registers.
        (self.parts, self.remaining, self.left) = ([second, third, fourth, fourth], self.remaining - 1, self.left + 64);
    }

    #[inline(always)]
    unsafe fn store_rest(&mut self, shared: &Shared, c: &TmaDescriptor) {
        while self.remaining > 0 {
            unsafe { self.store_part(shared, c) };
        }
    }
}

/// A consumer's view of the ring.
struct Consumer {
    turn: Turn,
    /// The descriptors of this warpgroup's operands in the first stage.
    a: u64,
    b: u64,
    full: *mut Barrier,
    /// The first `empty` barrier of a block. Lane 0 has that of the cluster's first block, and lane 1 of its second.
    empty: u32,
}

impl Consumer {
    /// Starts multiplying the next stage, and releases the one before it once that has been read.
    #[inline(always)]
    unsafe fn step<const BF16: bool>(&mut self, is_first: bool) {
        // A descriptor counts in 16 bytes.
        let stage = self.turn.stage();
        let (a, b) = (self.a + (stage * A_BOX / 16) as u64, self.b + (stage * 4 * B_BOX / 16) as u64);
        unsafe {
            while !barrier::mbarrier_try_wait_parity(self.full.add(stage), self.turn.phase()) {}
            wgmma::wgmma_fence();
            for i in 0..4 {
                // The next 16 elements along `k` are 32 bytes to the right in `a`, and 16 rows down in `b`.
                multiply::<BF16>(a + i * 32 / 16, b + i * 16 * 128 / 16, !is_first || i > 0);
            }
            wgmma::wgmma_commit_group();
            if !is_first {
                wgmma::wgmma_wait_group::<1>();
                self.release_previous();
            }
        }
        self.turn.0 += 1;
    }

    /// Tells the producers of both blocks that this warp has read the stage before the current one.
    #[inline(always)]
    unsafe fn release_previous(&self) {
        if warp::lane_id() < 2 {
            let empty = self.empty + 8 * Turn(self.turn.0 - 1).stage() as u32;
            // `mbarrier_arrive_cluster` would first wait for this thread's stores to reach the other block.
            unsafe { ptx_asm!("mbarrier.arrive.shared::cluster.b64 _, [%0];", in("r") empty, clobber("memory")) };
        }
    }
}

/// Multiplies and stores the upper or the lower `half` of each tile.
#[inline(always)]
unsafe fn consume<const BF16: bool>(shared: &Shared, c: &TmaDescriptor, mut tiles: Tiles, steps: u32, half: usize) {
    let mut results = Results { parts: [[0; 16]; 4], remaining: 0, top: 0, left: 0 };
    unsafe {
        let local = shared_address(shared.empty.cast()) as u32;
        let empty: u32;
        ptx_asm!("mapa.shared::cluster.u32 %0, %1, %2;", out("=r") empty, in("r") local, in("r") warp::lane_id() % 2);
        let (a, b) = (descriptor(shared.a.add(half * A_BOX / 2)), descriptor(shared.b));
        let mut consumer = Consumer { turn: Turn(0), a, b, full: shared.full, empty };
        while let Some((top, left)) = tiles.next() {
            consumer.step::<BF16>(true);
            // The tile before is stored a part at a time, while the tensor cores work on this one.
            let mut step = 1;
            while results.remaining > 0 && step < steps {
                consumer.step::<BF16>(false);
                results.store_part(shared, c);
                step += 1;
            }
            results.store_rest(shared, c);
            while step < steps {
                consumer.step::<BF16>(false);
                step += 1;
            }
            wgmma::wgmma_wait_group::<0>();
            consumer.release_previous();
            results = Results::from_sums::<BF16>(top, left);
        }
        results.store_rest(shared, c);
        tma::cp_async_bulk_wait_group_read(0);
    }
}

/// Waits for all the threads of the cluster. Unlike `cluster_sync`, it does not wait for their stores to memory.
#[inline(always)]
unsafe fn wait_for_cluster() {
    unsafe {
        cluster::barrier_cluster_arrive_relaxed_aligned();
        cluster::barrier_cluster_wait_aligned();
    }
}

#[inline(always)]
unsafe fn gemm<const BF16: bool>(a: &TmaDescriptor, b: &TmaDescriptor, c: &TmaDescriptor, m: u32, n: u32, k: u32) {
    static mut A: SharedArray<u8, { STAGES as usize * A_BOX }, 1024> = SharedArray::UNINIT;
    static mut B: SharedArray<u8, { STAGES as usize * 4 * B_BOX }, 1024> = SharedArray::UNINIT;
    static mut C: SharedArray<u8, { CONSUMER_WARPS * 2 * C_BOX }, 1024> = SharedArray::UNINIT;
    static mut FULL: SharedArray<u64, { STAGES as usize }, 8> = SharedArray::UNINIT;
    static mut EMPTY: SharedArray<u64, { STAGES as usize }, 8> = SharedArray::UNINIT;
    unsafe { ptx_asm!(".reg .f32 d<128>;") };
    // The shuffle shows ptxas that the value is the same in every lane.
    let (warp, tiles) = (warp::shuffle(thread::threadIdx_x() / 32, 0), Tiles::new(m, n));
    unsafe {
        let shared = Shared {
            a: SharedArray::as_raw_mut_ptr(&raw mut A),
            b: SharedArray::as_raw_mut_ptr(&raw mut B),
            c: SharedArray::as_raw_mut_ptr(&raw mut C),
            full: SharedArray::as_raw_mut_ptr(&raw mut FULL).cast(),
            empty: SharedArray::as_raw_mut_ptr(&raw mut EMPTY).cast(),
        };
        if thread::threadIdx_x() == 0 {
            ptx_asm!("prefetch.tensormap [%0]; prefetch.tensormap [%1];", in("l") &raw const *a, in("l") &raw const *b);
            for index in 0..STAGES as usize {
                barrier::mbarrier_init(shared.full.add(index), 1);
                barrier::mbarrier_init(shared.empty.add(index), 2 * CONSUMER_WARPS as u32);
            }
            barrier::fence_mbarrier_init_release_cluster();
        }
        wait_for_cluster();
        // The producer needs few registers, and gives the rest to the consumers.
        if warp < 4 {
            ptx_asm!("setmaxnreg.dec.sync.aligned.u32 40;");
            if warp == 0 {
                produce(&shared, a, b, tiles, k.div_ceil(64));
            }
        } else {
            ptx_asm!("setmaxnreg.inc.sync.aligned.u32 232;");
            consume::<BF16>(&shared, c, tiles, k.div_ceil(64), warp as usize / 4 - 1);
        }
        // A block's shared memory must last until the other block has stopped arriving at its barriers.
        wait_for_cluster();
    }
}

#[kernel]
#[cluster_launch(2, 1, 1)]
#[launch_bounds(384, 1)]
#[launch_contract(
    domain = 1,
    block = (384, 1, 1),
    requires = (k >= 1, m <= 2_000_000_000, n <= 2_000_000_000, k <= 2_000_000_000),
)]
pub unsafe fn gemm_f16(
    #[grid_constant] a: &TmaDescriptor,
    #[grid_constant] b: &TmaDescriptor,
    #[grid_constant] c: &TmaDescriptor,
    m: u32,
    n: u32,
    k: u32,
) {
    unsafe { gemm::<false>(a, b, c, m, n, k) }
}

#[kernel]
#[cluster_launch(2, 1, 1)]
#[launch_bounds(384, 1)]
#[launch_contract(
    domain = 1,
    block = (384, 1, 1),
    requires = (k >= 1, m <= 2_000_000_000, n <= 2_000_000_000, k <= 2_000_000_000),
)]
pub unsafe fn gemm_bf16(
    #[grid_constant] a: &TmaDescriptor,
    #[grid_constant] b: &TmaDescriptor,
    #[grid_constant] c: &TmaDescriptor,
    m: u32,
    n: u32,
    k: u32,
) {
    unsafe { gemm::<true>(a, b, c, m, n, k) }
}
