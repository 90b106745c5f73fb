use cuda_device::vector::U32x4;
use cuda_device::{DisjointSlice, kernel};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct E4m3(pub u8);

/// Multiplies bf16 values, and truncates the products.
#[kernel]
pub fn scale(factor: u16, x: &[u16], mut out: DisjointSlice<u16>) {
    let widen = |bits: u16| f32::from_bits((bits as u32) << 16);
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = ((widen(factor) * widen(x[i.get()])).to_bits() >> 16) as u16;
    }
}

#[kernel]
pub fn negate_pairs(x: &[u32], mut out: DisjointSlice<u32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = x[i.get()] ^ 0x8000_8000;
    }
}

#[kernel]
pub fn copy_wide(x: &[U32x4], mut out: DisjointSlice<U32x4>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = x[i.get()];
    }
}

#[kernel]
pub fn negate_e4m3(x: &[E4m3], mut out: DisjointSlice<u8>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = x[i.get()].0 ^ 0x80;
    }
}
