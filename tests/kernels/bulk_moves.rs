//! Kernels that rustc compiles to `memcpy`, `memmove` and `memset`.
#![allow(static_mut_refs)]
use cuda_device::{SharedArray, kernel, vector::F32x4};

/// Copies `n` elements from the start of `x`, moves `n` from `from` to `to`, and sets every byte of the last `n`.
fn copy_move_fill<T: Copy>(n: usize, from: usize, to: usize, byte: u8, x: &[T], out: &mut [T]) {
    out[..n].copy_from_slice(&x[..n]);
    out.copy_within(from..from + n, to);
    let start = out.len() - n;
    unsafe { out[start..].as_mut_ptr().write_bytes(byte, n) };
}

macro_rules! for_each_type {
    ($($name:ident: $element:ty),*) => {$(
        #[kernel]
        pub fn $name(n: usize, from: usize, to: usize, byte: u8, x: &[$element], out: &mut [$element]) {
            copy_move_fill(n, from, to, byte, x, out)
        }
    )*};
}
for_each_type!(bytes: u8, halves: u16, words: u32, triples: [u32; 3], doubles: u64, quads: F32x4);

#[kernel]
pub fn through_local_and_shared_arrays(x: &[[u32; 50]], out: &mut [[u32; 50]]) {
    static mut STAGE: SharedArray<[u32; 50], 2> = SharedArray::UNINIT;
    let mut counts = [0; 50];
    for value in x[0] {
        counts[value as usize % 50] += 1;
    }
    unsafe {
        STAGE[x[0][0] as usize % 2] = counts;
        out[0] = STAGE[x[0][1] as usize % 2];
    }
}
