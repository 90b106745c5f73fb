//! A matrix product in which each thread keeps many sums in registers. Launch a block for each tile of `c`.
//!
//! With `Q = 1` a thread has 4 × 4 sums and a tile is 64 × 64. With `Q = 2` they are 8 × 8 and 128 × 128.

use cuda_device::vector::{F32x4, as_vectors};
use cuda_device::{DisjointSlice, SharedArray, kernel, launch_bounds, launch_contract, thread};

const Q: usize = 2;
const TILE: usize = 64 * Q;
/// How far along the inner axis one stage goes. Each thread then fetches four elements of `a`, and four of `b`.
const DEPTH: usize = 16 / Q;
/// `a` is stored transposed. The padding spreads those stores over the banks.
const PITCH: usize = TILE + 4;

/// A matrix that is zero past its edges.
struct Padded<'a> {
    elements: &'a [f32],
    /// The same, if every row starts at a multiple of 16 bytes.
    quads: &'a [F32x4],
    cols: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    fn new(elements: &'a [f32], cols: usize) -> Self {
        Self { elements, quads: if cols % 4 == 0 { as_vectors(elements).unwrap_or(&[]) } else { &[] }, cols }
    }

    /// Four elements from a column that is a multiple of four, in the row that starts at `start`.
    #[inline(always)]
    fn quad(&self, start: usize, col: usize) -> [f32; 4] {
        let at = (start + col) / 4;
        if at < self.quads.len() && col < self.cols {
            return self.quads[at].to_array();
        }
        let one = |col: usize| if col < self.cols && start + col < self.elements.len() { self.elements[start + col] } else { 0.0 };
        [one(col), one(col + 1), one(col + 2), one(col + 3)]
    }
}

#[kernel]
#[launch_bounds(256, 2)]
#[launch_contract(
    domain = 2,
    block = (256, 1, 1),
    requires = (a.len() == rows * inner, b.len() == inner * cols, c.len() == rows * cols),
)]
pub fn matmul_registers(a: &[f32], b: &[f32], rows: usize, inner: usize, cols: usize, mut c: DisjointSlice<f32>) {
    // Two stages of each: one is filled while the other is used.
    static mut A: SharedArray<f32, { 2 * DEPTH * PITCH }, 16> = SharedArray::UNINIT;
    static mut B: SharedArray<f32, { 2 * DEPTH * TILE }, 16> = SharedArray::UNINIT;
    let (a, b, t) = (Padded::new(a, inner), Padded::new(b, cols), thread::threadIdx_x() as usize);
    let (top, left) = (thread::blockIdx_y() as usize * TILE, thread::blockIdx_x() as usize * TILE);
    let (a_row, a_col, b_row, b_col) = (t / (DEPTH / 4), t % (DEPTH / 4) * 4, t / (TILE / 4), t % (TILE / 4) * 4);
    // A warp's lanes are 4 down and 8 across, so that one pass through shared memory serves them all.
    let (down, across) = (4 * (t / 64 * 4 + t % 32 / 8), 4 * (t / 32 % 2 * 8 + t % 8));

    let (a_start, mut b_start) = ((top + a_row) * inner, b_row * cols);
    let (mut next_a, mut next_b) = (a.quad(a_start, a_col), b.quad(b_start, left + b_col));
    let (mut sums, mut stage, mut done) = ([[0.0f32; 4 * Q]; 4 * Q], 0, 0);
    while done < inner {
        for i in 0..4 {
            unsafe { A[(stage + a_col + i) * PITCH + a_row] = next_a[i] };
        }
        for i in 0..4 {
            unsafe { B[(stage + b_row) * TILE + b_col + i] = next_b[i] };
        }
        thread::sync_threads();
        (done, b_start) = (done + DEPTH, b_start + DEPTH * cols);
        (next_a, next_b) = (a.quad(a_start, done + a_col), b.quad(b_start, left + b_col));

        let mut k = 0;
        #[unroll]
        while k < DEPTH {
            let (mut column, mut row) = ([0.0; 4 * Q], [0.0; 4 * Q]);
            for i in 0..4 * Q {
                column[i] = unsafe { A[(stage + k) * PITCH + down + i / 4 * 64 + i % 4] };
                row[i] = unsafe { B[(stage + k) * TILE + across + i / 4 * 64 + i % 4] };
            }
            let mut n = 0;
            #[unroll]
            while n < 16 * Q * Q {
                let (i, j) = (n / (4 * Q), n % (4 * Q));
                sums[i][j] += column[i] * row[j];
                n += 1;
            }
            k += 1;
        }
        stage ^= DEPTH;
    }

    let mut n = 0;
    #[unroll]
    while n < 16 * Q * Q {
        let (i, j) = (n / (4 * Q), n % (4 * Q));
        let (row, col) = (top + down + i / 4 * 64 + i % 4, left + across + j / 4 * 64 + j % 4);
        if row < rows && col < cols {
            // SAFETY: the contract fixes the length, and each element has one thread.
            unsafe { *c.get_unchecked_mut(row * cols + col) = sums[i][j] };
        }
        n += 1;
    }
}
