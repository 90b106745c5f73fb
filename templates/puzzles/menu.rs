#![feature(f16)]
use cuda_device::wmma::mma_m16n8k8_f32_f16;
use cuda_device::{DisjointSlice, kernel, launch_contract, thread};

#[kernel]
#[launch_contract(domain = 1, block = (32, 1, 1))]
pub fn menu(x: &[f16], table: &[f16], mut out: DisjointSlice<f32>) {
    let lane = thread::threadIdx_x() as usize;
    let (top, dishes) = (16 * thread::blockIdx_x() as usize, x.len() / 8);
    let pack = |low: f16, high: f16| low.to_bits() as u32 | (high.to_bits() as u32) << 16;
    let mut sums = [0.0; 4];
    // gap: Call `mma_m16n8k8_f32_f16(sums, [a0, a1], b)` inside `unsafe { }`. `pack` makes each of the three registers.
    let (group, k) = (lane / 4, lane % 4 * 2);
    let a = |row: usize| if row < dishes { pack(x[8 * row + k], x[8 * row + k + 1]) } else { 0 };
    let b = pack(table[8 * k + group], table[8 * (k + 1) + group]);
    sums = unsafe { mma_m16n8k8_f32_f16(sums, [a(top + group), a(top + group + 8)], b) };
    // end
    for i in 0..4 {
        let (row, col) = (top + lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2);
        if row < dishes {
            // SAFETY: that is inside `out`, and no other thread has the same row and column.
            unsafe { *out.get_unchecked_mut(8 * row + col) = sums[i] };
        }
    }
}
