#![allow(warnings, arithmetic_overflow, unconditional_panic)]
use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

fn at(values: &[u32], row: usize, width: usize, column: usize) -> u32 {
    values[row * width + column]
}

#[inline(never)]
fn far(values: &[u32], index: usize) -> u32 {
    values[index]
}
