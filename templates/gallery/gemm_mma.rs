//! `c = a @ b` in f16 with `mma.sync`, in three steps. It needs sm_80, and the matrices may have any size:
//!
//!     gemm_fragments[(ceil(n / 8), ceil(m / 16)), 32](a, b, m, k, n, c)
//!     gemm_tiles[(ceil(n / 128), ceil(m / 128)), 128](a, b, m, k, n, c)
//!     gemm_pipeline[(ceil(n / 128), ceil(m / 128)), 128](a, b, m, k, n, c)
//!
//! One `mma.sync` adds the product of a 16 by 16 and a 16 by 8 matrix to 16 by 8 sums in f32. Each matrix is spread
//! over a warp's registers in blocks of 8 by 8. Of each block, lane `l` holds two neighbours: in row `l / 4` from
//! column `l % 4 * 2` for `a` and `c`, and in column `l / 4` from row `l % 4 * 2` for `b`.
#![feature(f16)]

use cuda_device::async_copy::{cp_async_cg_zfill_16, cp_async_commit_group, cp_async_wait_group};
use cuda_device::wmma::{ldmatrix_x4, ldmatrix_x4_trans, mma_m16n8k16_f32_f16};
use cuda_device::{DisjointSlice, DynamicSharedArray, kernel, launch_bounds, launch_contract, thread};

/// A block's tile of `c` is `SIDE` by `SIDE`, and each of its four warps has a quarter.
const SIDE: u32 = 128;
/// How far along `k` one stage of shared memory goes.
const DEPTH: u32 = 64;
/// A stage holds a tile of `a` and then a tile of `b`. Each has this many chunks of eight elements.
const CHUNKS: u32 = SIDE * DEPTH / 8;
const STAGES: u32 = 3;

/// A warp's 64 by 64 sums, as 4 by 8 fragments.
type Sums = [[[f32; 4]; 8]; 4];

/// Repeats a block for each number. An array stays in registers only if its indices are constants, and `#[unroll]` does
/// not reach into a plain function.
macro_rules! unrolled {
    ($name:ident in [$($number:literal),*] $body:block) => { $({ let $name = $number; $body })* };
}

/// A row-major matrix that is zero past its edges.
struct Matrix<'a> {
    elements: &'a [f16],
    rows: u32,
    cols: u32,
}

impl Matrix<'_> {
    #[inline(always)]
    fn bits(&self, row: u32, col: u32) -> u32 {
        let is_inside = row < self.rows && col < self.cols;
        if is_inside { self.elements[row as usize * self.cols as usize + col as usize].to_bits() as u32 } else { 0 }
    }

    #[inline(always)]
    fn pair_across(&self, row: u32, col: u32) -> u32 {
        self.bits(row, col) | self.bits(row, col + 1) << 16
    }

    #[inline(always)]
    fn pair_down(&self, row: u32, col: u32) -> u32 {
        self.bits(row, col) | self.bits(row + 1, col) << 16
    }

    /// Starts to copy the tile at `top` and `left`, which is `width` chunks wide, to shared memory from chunk `first`.
    /// Each thread copies eight chunks.
    #[inline(always)]
    fn fetch(&self, top: u32, left: u32, first: u32, width: u32) {
        let (row, chunk) = (thread::threadIdx_x() / width, thread::threadIdx_x() % width);
        let (col, step) = (left + 8 * chunk, 128 / width);
        let target = |n: u32| slot(first, width, row + n * step, chunk);
        // `cp.async` needs each chunk to be aligned in global memory too.
        if self.cols % 8 == 0 && self.elements.as_ptr() as usize % 16 == 0 {
            let start = self.elements.as_ptr().wrapping_add((top + row) as usize * self.cols as usize + col as usize);
            let rows_left = if col < self.cols { self.rows.saturating_sub(top + row) } else { 0 };
            unrolled!(n in [0, 1, 2, 3, 4, 5, 6, 7] {
                let source = start.wrapping_add((n * step) as usize * self.cols as usize);
                // SAFETY: it reads nothing past the edges, where it writes zeros.
                unsafe { cp_async_cg_zfill_16(target(n), source.cast(), if n * step < rows_left { 16 } else { 0 }) };
            });
        } else {
            for n in 0..8 * 4 {
                let pair = self.pair_across(top + row + n / 4 * step, col + n % 4 * 2);
                unsafe { *target(n / 4).add(n as usize % 4) = pair };
            }
        }
    }
}

/// Writes a warp's fragment of 16 by 8 sums to `c`, at `top` and `left`.
#[inline(always)]
fn store(sums: [f32; 4], c: &mut DisjointSlice<f16>, m: u32, n: u32, top: u32, left: u32) {
    let lane = thread::threadIdx_x() % 32;
    unrolled!(half in [0, 1] {
        let (row, col) = (top + lane / 4 + 8 * half as u32, left + lane % 4 * 2);
        let (first, second) = (sums[2 * half] as f16, sums[2 * half + 1] as f16);
        let target = c.as_mut_ptr().wrapping_add(row as usize * n as usize + col as usize);
        // SAFETY: the kernels' contracts fix the length, and each element has one thread.
        if row < m && col + 1 < n && target as usize % 4 == 0 {
            unsafe { *target.cast::<u32>() = first.to_bits() as u32 | (second.to_bits() as u32) << 16 };
        } else if row < m && col < n {
            unsafe { *target = first };
            if col + 1 < n {
                unsafe { *target.add(1) = second };
            }
        }
    });
}

/// Step 1. A warp computes 16 by 8 elements, and each lane reads its own fragments from global memory.
#[kernel]
#[launch_contract(domain = 2, block = (32, 1, 1), requires = (a.len() == m * k, b.len() == k * n, c.len() == m * n))]
pub fn gemm_fragments(a: &[f16], b: &[f16], m: u32, k: u32, n: u32, mut c: DisjointSlice<f16>) {
    let (a, b) = (Matrix { elements: a, rows: m, cols: k }, Matrix { elements: b, rows: k, cols: n });
    let (top, left, lane) = (16 * thread::blockIdx_y(), 8 * thread::blockIdx_x(), thread::threadIdx_x());
    let (row, col) = (top + lane / 4, left + lane / 4);
    let mut sums = [0.0; 4];
    for step in 0..k.div_ceil(16) {
        let at = 16 * step + lane % 4 * 2;
        let from_a = [
            a.pair_across(row, at),
            a.pair_across(row + 8, at),
            a.pair_across(row, at + 8),
            a.pair_across(row + 8, at + 8),
        ];
        sums = unsafe { mma_m16n8k16_f32_f16(sums, from_a, [b.pair_down(at, col), b.pair_down(at + 8, col)]) };
    }
    store(sums, &mut c, m, n, top, left);
}

/// The address of a chunk of a tile in shared memory.
///
/// `ldmatrix` reads one chunk of eight rows at a time, and these would all be in the same four banks. So the chunks of
/// each row are permuted, by an XOR with the row's number.
#[inline(always)]
fn slot(first: u32, width: u32, row: u32, chunk: u32) -> *mut u32 {
    DynamicSharedArray::<u32, 16>::get().wrapping_add(4 * (first + row * width + (chunk ^ (row % 8))) as usize)
}

/// Starts to copy the block's tiles for one step along `k` into a stage, as one group of copies.
#[inline(always)]
fn fetch_stage(a: &Matrix, b: &Matrix, step: u32, stage: u32) {
    if step < a.cols.div_ceil(DEPTH) {
        a.fetch(SIDE * thread::blockIdx_y(), DEPTH * step, 2 * stage * CHUNKS, DEPTH / 8);
        b.fetch(DEPTH * step, SIDE * thread::blockIdx_x(), (2 * stage + 1) * CHUNKS, SIDE / 8);
    }
    unsafe { cp_async_commit_group() };
}

/// The row and the column at which this warp's quarter of the block's tile starts.
#[inline(always)]
fn quarter() -> (u32, u32) {
    (thread::threadIdx_x() / 64 * 64, thread::threadIdx_x() / 32 % 2 * 64)
}

/// Adds the product of a stage's tiles to a warp's sums. Eight `ldmatrix`es feed 32 `mma.sync`s.
#[inline(always)]
fn multiply_stage(stage: u32, sums: &mut Sums) {
    // Each lane names one row of one of the four 8 by 8 blocks in a square of 16 by 16.
    let ((top, left), row, chunk) = (quarter(), thread::threadIdx_x() % 16, thread::threadIdx_x() / 16 % 2);
    unrolled!(step in [0, 1, 2, 3] {
        let mut from_a = [[0; 4]; 4];
        unrolled!(i in [0, 1, 2, 3] {
            let address = slot(2 * stage * CHUNKS, DEPTH / 8, top + 16 * i as u32 + row, 2 * step + chunk);
            from_a[i] = unsafe { ldmatrix_x4(address) };
        });
        unrolled!(j in [0, 2, 4, 6] {
            let address = slot((2 * stage + 1) * CHUNKS, SIDE / 8, 16 * step + row, left / 8 + j as u32 + chunk);
            let from_b = unsafe { ldmatrix_x4_trans(address) };
            unrolled!(i in [0, 1, 2, 3] {
                sums[i][j] = unsafe { mma_m16n8k16_f32_f16(sums[i][j], from_a[i], [from_b[0], from_b[1]]) };
                sums[i][j + 1] = unsafe { mma_m16n8k16_f32_f16(sums[i][j + 1], from_a[i], [from_b[2], from_b[3]]) };
            });
        });
    });
}

#[inline(always)]
fn store_sums(sums: &Sums, c: &mut DisjointSlice<f16>, m: u32, n: u32) {
    let (top, left) = (SIDE * thread::blockIdx_y() + quarter().0, SIDE * thread::blockIdx_x() + quarter().1);
    unrolled!(i in [0, 1, 2, 3] {
        unrolled!(j in [0, 1, 2, 3, 4, 5, 6, 7] {
            store(sums[i][j], c, m, n, top + 16 * i as u32, left + 8 * j as u32);
        });
    });
}

/// Step 2. A block copies tiles to shared memory, and `ldmatrix` deals them out to the lanes.
#[kernel]
#[launch_bounds(128, 2)]
#[launch_contract(
    domain = 2,
    block = (128, 1, 1),
    dynamic_shared = 32768,
    requires = (a.len() == m * k, b.len() == k * n, c.len() == m * n),
)]
pub fn gemm_tiles(a: &[f16], b: &[f16], m: u32, k: u32, n: u32, mut c: DisjointSlice<f16>) {
    let (a, b) = (Matrix { elements: a, rows: m, cols: k }, Matrix { elements: b, rows: k, cols: n });
    let mut sums = [[[0.0; 4]; 8]; 4];
    for step in 0..k.div_ceil(DEPTH) {
        fetch_stage(&a, &b, step, 0);
        unsafe { cp_async_wait_group(0) };
        thread::sync_threads();
        multiply_stage(0, &mut sums);
        thread::sync_threads();
    }
    store_sums(&sums, &mut c, m, n);
}

/// Step 3. Two stages are on their way from global memory while the third is multiplied.
#[kernel]
#[launch_bounds(128, 2)]
#[launch_contract(
    domain = 2,
    block = (128, 1, 1),
    dynamic_shared = 98304,
    requires = (a.len() == m * k, b.len() == k * n, c.len() == m * n),
)]
pub fn gemm_pipeline(a: &[f16], b: &[f16], m: u32, k: u32, n: u32, mut c: DisjointSlice<f16>) {
    let (a, b) = (Matrix { elements: a, rows: m, cols: k }, Matrix { elements: b, rows: k, cols: n });
    let mut sums = [[[0.0; 4]; 8]; 4];
    fetch_stage(&a, &b, 0, 0);
    fetch_stage(&a, &b, 1, 1);
    for step in 0..k.div_ceil(DEPTH) {
        unsafe { cp_async_wait_group(1) };
        // Now every thread's copies for this step have landed, and every warp is done with the stage of the last step.
        thread::sync_threads();
        fetch_stage(&a, &b, step + 2, (step + 2) % STAGES);
        multiply_stage(step % STAGES, &mut sums);
    }
    store_sums(&sums, &mut c, m, n);
}
