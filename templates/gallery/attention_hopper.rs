//! Flash attention in f16 or bf16 on Hopper's tensor cores. Launch a block of 384 threads for each multiprocessor:
//!
//!     maps = [rk.tensor_map(x, (1, 1, 128, 64), swizzle=128) for x in (q, k, v)]
//!     maps.append(rk.tensor_map(out, (1, 1, 16, 64), swizzle=128, mutable=True))
//!     attention_f16[132, 384](*maps, lengths, counter, *q.shape[1:], k.shape[1], scale, is_causal)
//!
//! The arrays are (batch, heads, tokens, head size), and the head size is a multiple of 8, up to 128. `k` and `v` may
//! have another number of tokens than `q`, and their number of heads need only divide that of `q`. Sequence `b` uses
//! the first `lengths[b]` of its keys, and any padding after them must be finite. If `is_causal`, query `i` sees no key
//! after key `i`. `scale` is positive. `counter` is one `u32` of zero, and is left so. A kernel cannot look inside a
//! map, so the boxes, the swizzles, the dtype and the sizes must be as stated here, and no length may exceed `k`'s.
//!
//! A block takes tiles of 128 queries, one after another. Its first warpgroup is the producer, which sends the queries
//! and then their keys and values through a ring of stages. The other two are consumers, with 64 of the queries each.
//! They take turns on the tensor cores, so that one's softmax overlaps the other's products. In its turn a consumer
//! starts two: this step's queries by keys, and the last step's weights by values, which need not wait for the first.

use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::barrier::{self, Barrier};
use cuda_device::shared::cvta_generic_to_shared_offset as shared_address;
use cuda_device::tma::{self, TmaDescriptor};
use cuda_device::{SharedArray, kernel, launch_bounds, launch_contract, ptx_asm};
use cuda_device::{float, tcgen05, thread, warp, wgmma, wmma};

/// How many stages the ring has. Each holds 128 queries, keys or values.
const STAGES: u32 = 6;
/// The blocks work on about this many keys at a time, so that those and their values stay in the L2 cache.
const CACHED_KEYS: u32 = 32768;
/// The bytes of a box of an input and of the output. A box's rows have 64 elements, so a head takes one or two boxes.
const BOX: usize = 128 * 128;
const OUT_BOX: usize = 16 * 128;
const CONSUMER_WARPS: usize = 8;
const _: () = assert!(STAGES >= 4);

/// Repeats a block for each value of a constant, which PTX can use in the name of a register. An array
/// that is indexed only by constants also stays in registers.
macro_rules! unrolled {
    ($index:ident < $end:expr, $body:block) => {
        unrolled!($index, $end, $body,
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($index:ident, $end:expr, $body:block, $($value:literal)*) => {
        // rustc would object to the indices of the copies that never run.
        $(#[allow(unconditional_panic)] if $value < $end { const $index: usize = $value; $body })*
    };
}

/// `ptx_asm!` with one more operand, which is the name of the elements' type.
macro_rules! typed_asm {
    ($($operands:tt)*) => {
        if BF16 { ptx_asm!($($operands)*, in("C") b"bf16") } else { ptx_asm!($($operands)*, in("C") b"f16") }
    };
}

/// 128 queries of one head.
#[derive(Clone, Copy)]
struct Tile {
    sequence: u32,
    head: u32,
    top: u32,
    /// How many keys the last query sees.
    keys: u32,
}

impl Tile {
    /// What the producer sends when no tile is left.
    const END: Self = Self { sequence: u32::MAX, head: 0, top: 0, keys: 0 };

    /// A step takes 128 keys. The steps go from the last keys to the first, so only the first step needs a mask.
    #[inline(always)]
    fn steps(self) -> u32 {
        self.keys.div_ceil(128).max(1)
    }
}

/// The arguments of the kernel.
struct Problem<'a> {
    q: &'a TmaDescriptor,
    k: &'a TmaDescriptor,
    v: &'a TmaDescriptor,
    out: &'a TmaDescriptor,
    lengths: &'a [u32],
    counter: &'a [DeviceAtomicU32],
    heads: u32,
    queries: u32,
    head_size: u32,
    kv_heads: u32,
    scale: f32,
    is_causal: bool,
}

impl Problem<'_> {
    /// Returns a tile, given how many come after it. The heads go in bands, and a band's longest tiles go first, so
    /// that the blocks finish together. Here `max(1)` shows the compiler that no divisor is zero.
    #[inline(always)]
    unsafe fn tile(&self, later: u32) -> Tile {
        let (all_heads, down) = (self.lengths.len() as u32 * self.heads, self.queries.div_ceil(128).max(1));
        let band = (CACHED_KEYS / 128).div_ceil(down) * (self.heads / self.kv_heads.max(1));
        let first = later / down / band.max(1) * band;
        let (within, width) = (later - first * down, band.min(all_heads - first).max(1));
        let (head, top) = (first + within % width, within / width * 128);
        let (sequence, head) = (head / self.heads.max(1), head % self.heads.max(1));
        let length = unsafe { *self.lengths.get_unchecked(sequence as usize) };
        Tile { sequence, head, top, keys: if self.is_causal { length.min(top + 128) } else { length } }
    }
}

/// A stage of the ring, on one trip round it.
#[derive(Clone, Copy)]
struct Turn {
    stage: u32,
    /// Flips on each trip, as the phases of the stage's barriers do.
    phase: u32,
}

/// A warp's view of the ring in shared memory.
struct Ring {
    next: Turn,
    stages: *mut u8,
    /// For each stage that holds queries, which tile they are.
    tiles: *mut Tile,
    /// For each stage, a barrier whose phase ends when the stage's bytes have all arrived.
    full: *mut Barrier,
    /// For each stage, a barrier whose phase ends when all the consumers' warps have read the stage.
    empty: *mut Barrier,
}

impl Ring {
    #[inline(always)]
    fn advance(&mut self) -> Turn {
        let Turn { stage, phase } = self.next;
        self.next =
            if stage == STAGES - 1 { Turn { stage: 0, phase: phase ^ 1 } } else { Turn { stage: stage + 1, phase } };
        Turn { stage, phase }
    }

    #[inline(always)]
    unsafe fn start(&self, turn: Turn) -> *mut u8 {
        unsafe { self.stages.add(turn.stage as usize * 2 * BOX) }
    }

    /// Waits until the next stage is empty, and starts to fill it with `boxes` boxes of the map's rows at `tile`.
    #[inline(always)]
    unsafe fn send(&mut self, map: &TmaDescriptor, tile: Tile, boxes: usize) {
        let turn = self.advance();
        let (stage, Tile { sequence, head, top, .. }) = (turn.stage as usize, tile);
        unsafe {
            // A new barrier counts as having ended a phase 1, so the first trip round the ring does not wait.
            while !barrier::mbarrier_try_wait_parity(self.empty.add(stage), turn.phase ^ 1) {}
            if warp::is_elected_sync(u32::MAX) {
                let full = self.full.add(stage);
                *self.tiles.add(stage) = tile;
                barrier::mbarrier_arrive_expect_tx(full, 1, (boxes * BOX) as u32);
                for i in 0..2 {
                    if i < boxes {
                        let (target, col) = (self.start(turn).add(i * BOX), 64 * i as i32);
                        tma::cp_async_bulk_tensor_4d_g2s(
                            target,
                            map,
                            col,
                            top as i32,
                            head as i32,
                            sequence as i32,
                            full,
                        );
                    }
                }
            }
        }
    }

    /// Waits until a stage is full.
    #[inline(always)]
    unsafe fn wait(&self, turn: Turn) {
        while !unsafe { barrier::mbarrier_try_wait_parity(self.full.add(turn.stage as usize), turn.phase) } {}
    }

    /// Tells the producer that this warp has read a stage.
    #[inline(always)]
    unsafe fn release(&self, turn: Turn) {
        if warp::lane_id() == 0 {
            unsafe { barrier::mbarrier_arrive(self.empty.add(turn.stage as usize)) };
        }
    }

    /// Returns the descriptor by which `wgmma` finds a stage's bytes from `offset` on. Its fields count in 16 bytes.
    #[inline(always)]
    unsafe fn descriptor(&self, turn: Turn, offset: usize) -> u64 {
        let first = (unsafe { shared_address(self.stages) } as u32 & 0x3ffff) / 16;
        let address = first + turn.stage * (2 * BOX as u32 / 16) + offset as u32 / 16;
        let (to_next_box, to_next_8_rows, swizzle_128) = (BOX as u32 / 16, 8 * 128 / 16, 1);
        (address + (to_next_box << 16)) as u64 | to_next_8_rows << 32 | swizzle_128 << 62
    }
}

/// Takes tiles until none is left. A whole warp runs this, so that ptxas can keep the addresses in uniform registers.
#[inline(always)]
unsafe fn produce(problem: &Problem, mut ring: Ring) {
    let count = problem.lengths.len() as u32 * problem.heads * problem.queries.div_ceil(128);
    let (mut index, boxes) = (thread::blockIdx_x(), problem.head_size.div_ceil(64) as usize);
    unsafe {
        while index < count {
            let tile = problem.tile(count - 1 - index);
            let head = tile.head * problem.kv_heads / problem.heads.max(1);
            ring.send(problem.q, tile, boxes);
            for step in (0..tile.steps()).rev() {
                ring.send(problem.k, Tile { head, top: 128 * step, ..tile }, boxes);
                ring.send(problem.v, Tile { head, top: 128 * step, ..tile }, boxes);
            }
            // The blocks share out the tiles as they go, since the tiles differ in length.
            let (counter, mut finished) = (problem.counter.get_unchecked(0), 0);
            if warp::lane_id() == 0 {
                finished = counter.fetch_add(1, Relaxed);
                if finished == count - 1 {
                    counter.store(0, Relaxed);
                }
            }
            index = thread::gridDim_x() + warp::shuffle(finished, 0);
        }
        ring.send(problem.q, Tile::END, 0);
    }
}

/// A thread's part of a 64 by 16 matrix, as the first operand of a product.
type Fragment = [u32; 4];

/// Starts multiplying 16 columns of the queries and of 128 keys. The product adds to the scores, or replaces them.
///
/// A thread has 64 scores, and as many outputs. That is more operands than cuda-oxide's `ptx_asm!` takes, so they are
/// the PTX registers `s0` to `s63` and `o0` to `o63`, which `attention` declares.
#[inline(always)]
unsafe fn multiply_keys<const BF16: bool, const ADDS: u32>([a, b, c, d]: Fragment, keys: u64) {
    unsafe {
        typed_asm!(
            "wgmma.mma_async.sync.aligned.m64n128k16.f32.%6.%6 { \
            s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, s15, s16, s17, s18, s19, s20, s21, s22, \
            s23, s24, s25, s26, s27, s28, s29, s30, s31, s32, s33, s34, s35, s36, s37, s38, s39, s40, s41, s42, s43, \
            s44, s45, s46, s47, s48, s49, s50, s51, s52, s53, s54, s55, s56, s57, s58, s59, s60, s61, s62, s63 }, \
            { %0, %1, %2, %3 }, %4, %5, 1, 1, 0;",
            in("r") a, in("r") b, in("r") c, in("r") d, in("l") keys, in("n") ADDS, clobber("memory")
        )
    }
}

/// Starts adding 16 weighted values to the outputs. The last `1` says that the values are not transposed.
#[inline(always)]
unsafe fn multiply_values<const BF16: bool, const HEAD: usize>([a, b, c, d]: Fragment, values: u64) {
    unsafe {
        if HEAD == 64 {
            typed_asm!(
                "wgmma.mma_async.sync.aligned.m64n64k16.f32.%5.%5 { \
                o0, o1, o2, o3, o4, o5, o6, o7, o8, o9, o10, o11, o12, o13, o14, o15, o16, o17, o18, o19, o20, o21, \
                o22, o23, o24, o25, o26, o27, o28, o29, o30, o31 }, { %0, %1, %2, %3 }, %4, 1, 1, 1, 1;",
                in("r") a, in("r") b, in("r") c, in("r") d, in("l") values, clobber("memory")
            )
        } else {
            typed_asm!(
                "wgmma.mma_async.sync.aligned.m64n128k16.f32.%5.%5 { \
                o0, o1, o2, o3, o4, o5, o6, o7, o8, o9, o10, o11, o12, o13, o14, o15, o16, o17, o18, o19, o20, o21, \
                o22, o23, o24, o25, o26, o27, o28, o29, o30, o31, o32, o33, o34, o35, o36, o37, o38, o39, o40, o41, \
                o42, o43, o44, o45, o46, o47, o48, o49, o50, o51, o52, o53, o54, o55, o56, o57, o58, o59, o60, o61, \
                o62, o63 }, { %0, %1, %2, %3 }, %4, 1, 1, 1, 1;",
                in("r") a, in("r") b, in("r") c, in("r") d, in("l") values, clobber("memory")
            )
        }
    }
}

/// A thread's scores. Pair `i` is in its row `i % 2`, and starts at column `8 * (i / 2) + 2 * (lane % 4)`.
/// Its two rows are 8 apart, and it shares them with three other lanes. Its outputs are laid out in the same way.
type Scores = [[f32; 2]; 32];

/// Gives the registers of the scores to Rust. ptxas needs no instruction for that.
#[inline(always)]
unsafe fn scores() -> Scores {
    let mut scores = [[0.0; 2]; 32];
    unrolled!(I < 32, {
        let (x, y): (f32, f32);
        unsafe {
            ptx_asm!("mov.f32 %0, s%1;", out("=f") x, in("n") 2 * I);
            ptx_asm!("mov.f32 %0, s%1;", out("=f") y, in("n") 2 * I + 1);
        }
        scores[I] = [x, y];
    });
    scores
}

/// Rounds two numbers to the elements' type, and packs them.
#[inline(always)]
unsafe fn rounded<const BF16: bool>([low, high]: [f32; 2]) -> u32 {
    let packed: u32;
    unsafe { typed_asm!("cvt.rn.%3x2.f32 %0, %1, %2;", out("=r") packed, in("f") high, in("f") low) };
    packed
}

/// `f32::max` as one instruction. cuda-oxide makes several of it.
#[inline(always)]
fn larger(x: f32, y: f32) -> f32 {
    let max: f32;
    unsafe { ptx_asm!("max.f32 %0, %1, %2;", out("=f") max, in("f") x, in("f") y, options(register_only)) };
    max
}

/// `ex2_approx_ftz_f32`, but as assembly that LLVM must not move down past the wait for the outputs.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    let power: f32;
    unsafe { ptx_asm!("ex2.approx.ftz.f32 %0, %1;", out("=f") power, in("f") x) };
    power
}

/// The softmax of a thread's two rows, over the keys so far.
struct Softmax {
    /// The scale of the scores times log2(e), since exp2 is one instruction.
    scale: f32,
    /// What is taken off each row's scaled scores. It is never far below the largest of them.
    max: [f32; 2],
    /// The sum of this thread's weights in each row.
    sum: [f32; 2],
}

impl Softmax {
    /// The maximum starts finite, so that a row with no keys gets weights of zero, and not NaN.
    #[inline(always)]
    fn new(scale: f32) -> Self {
        Self { scale, max: [f32::MIN; 2], sum: [0.0; 2] }
    }

    /// Turns scores into weights. Returns the factor by which each row's earlier weights have shrunk.
    #[inline(always)]
    fn update(&mut self, scores: &mut Scores) -> [f32; 2] {
        let (mut max, mut shrink) = ([f32::NEG_INFINITY; 2], [0.0; 2]);
        unrolled!(I < 32, { max[I % 2] = larger(max[I % 2], larger(scores[I][0], scores[I][1])) });
        unrolled!(ROW < 2, {
            let max = larger(max[ROW], warp::shuffle_xor_f32(max[ROW], 1));
            let max = larger(max, warp::shuffle_xor_f32(max, 2)) * self.scale;
            // A weight of up to 2^8 does no harm, so most steps keep the old maximum, and need not shrink the outputs.
            let max = if max > self.max[ROW] + 8.0 { max } else { self.max[ROW] };
            shrink[ROW] = float::ex2_approx_ftz_f32(self.max[ROW] - max);
            (self.max[ROW], self.sum[ROW]) = (max, self.sum[ROW] * shrink[ROW]);
        });
        unrolled!(I < 32, {
            let x = exp2(float::fma_rn_f32(scores[I][0], self.scale, -self.max[I % 2]));
            let y = exp2(float::fma_rn_f32(scores[I][1], self.scale, -self.max[I % 2]));
            scores[I] = [x, y];
            self.sum[I % 2] += x + y;
        });
        shrink
    }

    /// Returns 1 over the sum of all of a row's weights.
    #[inline(always)]
    fn normalizer(&self, row: usize) -> f32 {
        let sum = self.sum[row] + warp::shuffle_xor_f32(self.sum[row], 1);
        float::rcp_approx_ftz_f32((sum + warp::shuffle_xor_f32(sum, 2)).max(f32::MIN_POSITIVE))
    }
}

/// Returns the address that a lane gives to `ldmatrix` or `stmatrix`, for the `i`th 16 columns of 16 rows.
#[inline(always)]
unsafe fn fragment_address(rows: *mut u8, box_bytes: usize, i: usize) -> *mut u8 {
    let lane = warp::lane_id() as usize;
    // The XOR is the swizzle, which TMA applies and undoes.
    unsafe { rows.add(i / 4 * box_bytes + 128 * (lane % 16) + 16 * ((2 * (i % 4) + lane / 16) ^ (lane % 8))) }
}

/// One warp of a consumer, which has 16 of a tile's queries.
struct Consumer<const BF16: bool, const HEAD: usize> {
    ring: Ring,
    /// Which of the block's 8 such warps this is.
    warp: u32,
    queries: [Fragment; 8],
    /// The last step's weights, and the stage of the values that they have yet to multiply.
    weights: [Fragment; 8],
    values: Turn,
}

impl<const BF16: bool, const HEAD: usize> Consumer<BF16, HEAD> {
    /// Receives the next tile, and moves its queries to registers.
    #[inline(always)]
    unsafe fn next_tile(&mut self) -> Option<Tile> {
        let turn = self.ring.advance();
        unsafe {
            self.ring.wait(turn);
            let tile = *self.ring.tiles.add(turn.stage as usize);
            if warp::shuffle(tile.sequence, 0) == Tile::END.sequence {
                return None;
            }
            let rows = self.ring.start(turn).add(16 * 128 * self.warp as usize);
            unrolled!(I < HEAD / 16, {
                self.queries[I] = wmma::ldmatrix_x4(fragment_address(rows, BOX, I).cast());
            });
            warp::sync_mask(u32::MAX);
            self.ring.release(turn);
            Some(Tile { keys: warp::shuffle(tile.keys, 0), ..tile })
        }
    }

    /// Waits for this consumer's turn on the tensor cores. Each consumer has a named barrier for that.
    #[inline(always)]
    unsafe fn take_turn(&self) {
        unsafe { ptx_asm!("bar.sync %0, 256;", in("r") 1 + self.warp / 4, clobber("memory")) };
    }

    #[inline(always)]
    unsafe fn pass_turn(&self) {
        unsafe { ptx_asm!("bar.arrive %0, 256;", in("r") 2 - self.warp / 4, clobber("memory")) };
    }

    /// Starts the product of the queries and the next keys. Returns the keys' stage.
    #[inline(always)]
    unsafe fn start_scores(&mut self) -> Turn {
        let keys = self.ring.advance();
        unsafe {
            self.ring.wait(keys);
            self.take_turn();
            wgmma::wgmma_fence();
            unrolled!(I < HEAD / 16, {
                let columns = self.ring.descriptor(keys, I / 4 * BOX + I % 4 * 32);
                multiply_keys::<BF16, { (I > 0) as u32 }>(self.queries[I], columns);
            });
        }
        wgmma::wgmma_commit_group();
        keys
    }

    /// Starts the product of the last step's weights and values.
    #[inline(always)]
    unsafe fn start_outputs(&self) {
        unsafe {
            wgmma::wgmma_fence();
            unrolled!(I < 8, {
                multiply_values::<BF16, HEAD>(self.weights[I], self.ring.descriptor(self.values, I * 16 * 128));
            });
        }
        wgmma::wgmma_commit_group();
    }

    #[inline(always)]
    unsafe fn finish_outputs(&self) {
        wgmma::wgmma_wait_group::<0>();
        unsafe { self.ring.release(self.values) };
    }

    /// Waits for the values that belong to the latest keys, a step before they are multiplied.
    #[inline(always)]
    unsafe fn wait_for_values(&self) {
        unsafe { self.ring.wait(self.ring.next) };
    }

    /// Starts both of a step's products, and returns the scores while the other product is still running.
    #[inline(always)]
    unsafe fn step(&mut self) -> Scores {
        unsafe {
            let keys = self.start_scores();
            self.start_outputs();
            self.pass_turn();
            wgmma::wgmma_wait_group::<1>();
            self.ring.release(keys);
            scores()
        }
    }

    /// Keeps weights for the next step. The layout of a product's result is also that of a first operand.
    #[inline(always)]
    unsafe fn keep(&mut self, weights: &Scores) {
        unrolled!(I < 32, { self.weights[I / 4][I % 4] = unsafe { rounded::<BF16>(weights[I]) } });
        self.values = self.ring.advance();
    }

    /// Hides the keys that a query must not see, in a tile's first step.
    #[inline(always)]
    fn mask(&self, scores: &mut Scores, tile: Tile, is_causal: bool) {
        let lane = warp::lane_id();
        let (query, left) = (tile.top + 16 * self.warp + lane / 4, 128 * (tile.steps() - 1) + 2 * (lane % 4));
        let visible = |query: u32| if is_causal { tile.keys.min(query + 1) } else { tile.keys } as i32 - left as i32;
        let visible = [visible(query), visible(query + 8)];
        unrolled!(I < 32, {
            let ([x, y], remaining) = (scores[I], visible[I % 2]);
            let hide = |score, col: usize| if (col as i32) < remaining { score } else { f32::NEG_INFINITY };
            scores[I] = [hide(x, I / 2 * 8), hide(y, I / 2 * 8 + 1)];
        });
    }

    #[inline(always)]
    unsafe fn clear_outputs(&self) {
        unrolled!(I < HEAD / 4, {
            unsafe { ptx_asm!("mov.f32 o%0, 0f00000000; mov.f32 o%1, 0f00000000;", in("n") 2 * I, in("n") 2 * I + 1) };
        });
    }

    #[inline(always)]
    unsafe fn shrink_outputs(&self, by: [f32; 2]) {
        if !warp::any(by[0] < 1.0 || by[1] < 1.0) {
            return;
        }
        unrolled!(I < HEAD / 4, {
            unsafe {
                ptx_asm!("mul.f32 o%0, o%0, %1;", in("n") 2 * I, in("f") by[I % 2]);
                ptx_asm!("mul.f32 o%0, o%0, %1;", in("n") 2 * I + 1, in("f") by[I % 2]);
            }
        });
    }

    /// Divides the outputs by the sums of their weights, and stores them through this warp's `buffer`.
    #[inline(always)]
    unsafe fn store(&self, out: &TmaDescriptor, buffer: *mut u8, tile: Tile, softmax: &Softmax) {
        let (by, mut packed) = ([softmax.normalizer(0), softmax.normalizer(1)], [0; 4]);
        unsafe {
            tma::cp_async_bulk_wait_group_read(0);
            warp::sync_mask(u32::MAX);
            unrolled!(I < HEAD / 4, {
                let (x, y): (f32, f32);
                ptx_asm!("mov.f32 %0, o%1;", out("=f") x, in("n") 2 * I);
                ptx_asm!("mov.f32 %0, o%1;", out("=f") y, in("n") 2 * I + 1);
                packed[I % 4] = rounded::<BF16>([x * by[I % 2], y * by[I % 2]]);
                if I % 4 == 3 {
                    let [a, b, c, d] = packed;
                    tcgen05::stmatrix_m8n8_x4(fragment_address(buffer, OUT_BOX, I / 4), a, b, c, d);
                }
            });
            barrier::fence_proxy_async_shared_cta();
            warp::sync_mask(u32::MAX);
            if warp::lane_id() == 0 {
                let (top, head, sequence) =
                    ((tile.top + 16 * self.warp) as i32, tile.head as i32, tile.sequence as i32);
                for i in 0..HEAD / 64 {
                    tma::cp_async_bulk_tensor_4d_s2g(buffer.add(i * OUT_BOX), out, 64 * i as i32, top, head, sequence);
                }
                tma::cp_async_bulk_commit_group();
            }
        }
    }
}

/// Attends with one warp's queries of each tile. The outputs are always one step behind the scores, even between tiles.
#[inline(always)]
unsafe fn consume<const BF16: bool, const HEAD: usize>(problem: &Problem, ring: Ring, warp: u32, buffer: *mut u8) {
    let (values, scale) = (ring.next, problem.scale * core::f32::consts::LOG2_E);
    let mut consumer = Consumer::<BF16, HEAD> { ring, warp, queries: [[0; 4]; 8], weights: [[0; 4]; 8], values };
    unsafe {
        let Some(mut tile) = consumer.next_tile() else { return };
        // The first consumer gets the first turn.
        if warp >= 4 {
            consumer.pass_turn();
        }
        // The very first step has no values to multiply.
        let keys = consumer.start_scores();
        consumer.pass_turn();
        wgmma::wgmma_wait_group::<0>();
        consumer.ring.release(keys);
        let (mut first, mut softmax) = (scores(), Softmax::new(scale));
        consumer.mask(&mut first, tile, problem.is_causal);
        softmax.update(&mut first);
        consumer.wait_for_values();
        consumer.keep(&first);
        loop {
            consumer.clear_outputs();
            for _ in 1..tile.steps() {
                let mut scores = consumer.step();
                let shrink = softmax.update(&mut scores);
                consumer.wait_for_values();
                consumer.finish_outputs();
                consumer.keep(&scores);
                consumer.shrink_outputs(shrink);
            }
            // The next tile's first step finishes this tile.
            let Some(next) = consumer.next_tile() else { break };
            let (mut scores, mut next_softmax) = (consumer.step(), Softmax::new(scale));
            consumer.mask(&mut scores, next, problem.is_causal);
            next_softmax.update(&mut scores);
            consumer.wait_for_values();
            consumer.finish_outputs();
            consumer.keep(&scores);
            consumer.store(problem.out, buffer, tile, &softmax);
            (tile, softmax) = (next, next_softmax);
        }
        // The second consumer's last pass must not be left unanswered.
        if warp < 4 {
            consumer.take_turn();
        }
        consumer.start_outputs();
        consumer.finish_outputs();
        consumer.store(problem.out, buffer, tile, &softmax);
        tma::cp_async_bulk_wait_group_read(0);
    }
}

#[inline(always)]
unsafe fn attention<const BF16: bool>(problem: &Problem) {
    static mut RING: SharedArray<u8, { STAGES as usize * 2 * BOX }, 1024> = SharedArray::UNINIT;
    static mut OUT: SharedArray<u8, { CONSUMER_WARPS * 2 * OUT_BOX }, 1024> = SharedArray::UNINIT;
    static mut TILES: SharedArray<u32, { STAGES as usize * 4 }, 16> = SharedArray::UNINIT;
    static mut FULL: SharedArray<u64, { STAGES as usize }, 8> = SharedArray::UNINIT;
    static mut EMPTY: SharedArray<u64, { STAGES as usize }, 8> = SharedArray::UNINIT;
    unsafe { ptx_asm!(".reg .f32 s<64>, o<64>;") };
    // The shuffle shows ptxas that the value is the same in every lane.
    let warp = warp::shuffle(thread::threadIdx_x() / 32, 0);
    unsafe {
        let ring = Ring {
            next: Turn { stage: 0, phase: 0 },
            stages: SharedArray::as_raw_mut_ptr(&raw mut RING),
            tiles: SharedArray::as_raw_mut_ptr(&raw mut TILES).cast(),
            full: SharedArray::as_raw_mut_ptr(&raw mut FULL).cast(),
            empty: SharedArray::as_raw_mut_ptr(&raw mut EMPTY).cast(),
        };
        if thread::threadIdx_x() == 0 {
            for stage in 0..STAGES as usize {
                barrier::mbarrier_init(ring.full.add(stage), 1);
                barrier::mbarrier_init(ring.empty.add(stage), CONSUMER_WARPS as u32);
            }
            barrier::fence_proxy_async_shared_cta();
        }
        thread::sync_threads();
        // The producer needs few registers, and gives the rest to the consumers.
        if warp < 4 {
            ptx_asm!("setmaxnreg.dec.sync.aligned.u32 40;");
            if warp == 0 {
                produce(problem, ring);
            }
        } else {
            ptx_asm!("setmaxnreg.inc.sync.aligned.u32 232;");
            let buffer = SharedArray::as_raw_mut_ptr(&raw mut OUT).add((warp as usize - 4) * 2 * OUT_BOX);
            if problem.head_size <= 64 {
                consume::<BF16, 64>(problem, ring, warp - 4, buffer);
            } else {
                consume::<BF16, 128>(problem, ring, warp - 4, buffer);
            }
        }
    }
}

#[kernel]
#[launch_bounds(384, 1)]
#[launch_contract(
    domain = 1,
    block = (384, 1, 1),
    requires = (counter.len() == 1, head_size >= 1, head_size <= 128, kv_heads >= 1, heads >= kv_heads),
)]
pub unsafe fn attention_f16(
    #[grid_constant] q: &TmaDescriptor,
    #[grid_constant] k: &TmaDescriptor,
    #[grid_constant] v: &TmaDescriptor,
    #[grid_constant] out: &TmaDescriptor,
    lengths: &[u32],
    counter: &[DeviceAtomicU32],
    heads: u32,
    queries: u32,
    head_size: u32,
    kv_heads: u32,
    scale: f32,
    is_causal: bool,
) {
    let problem = Problem { q, k, v, out, lengths, counter, heads, queries, head_size, kv_heads, scale, is_causal };
    unsafe { attention::<false>(&problem) }
}

#[kernel]
#[launch_bounds(384, 1)]
#[launch_contract(
    domain = 1,
    block = (384, 1, 1),
    requires = (counter.len() == 1, head_size >= 1, head_size <= 128, kv_heads >= 1, heads >= kv_heads),
)]
pub unsafe fn attention_bf16(
    #[grid_constant] q: &TmaDescriptor,
    #[grid_constant] k: &TmaDescriptor,
    #[grid_constant] v: &TmaDescriptor,
    #[grid_constant] out: &TmaDescriptor,
    lengths: &[u32],
    counter: &[DeviceAtomicU32],
    heads: u32,
    queries: u32,
    head_size: u32,
    kv_heads: u32,
    scale: f32,
    is_causal: bool,
) {
    let problem = Problem { q, k, v, out, lengths, counter, heads, queries, head_size, kv_heads, scale, is_causal };
    unsafe { attention::<true>(&problem) }
}
