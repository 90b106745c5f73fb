//! Loads that only an earlier panic keeps within their arrays, and code that the passes for speed must not copy.

use cuda_device::{kernel, ptx_asm};

#[kernel]
pub fn prefixes(lengths: &[u32], ids: &[u32], x: &[f32], n: usize, out: &mut f32) {
    let mut sum = 0.0;
    for k in 0..n {
        let valid = &ids[..lengths[k] as usize];
        sum += x[valid[k] as usize];
    }
    *out = sum;
}

#[kernel]
pub fn matched(table: &[u32; 200], x: &[f32], kind: usize, i: usize, out: &mut f32) {
    let first = x[i];
    match kind {
        1 | 70 | 150 => {}
        _ => panic!("unknown kind"),
    }
    *out = first + x[table[kind] as usize];
}

#[kernel]
pub fn iterated(ids: &[u32], x: &[f32], start: usize, end: usize, out: &mut f32) {
    let mut sum = 0.0;
    for &id in &ids[start..end] {
        sum += x[id as usize];
    }
    *out = sum;
}

#[kernel]
pub fn declares_a_register(x: &[u32], i: usize, j: usize, out: &mut [u32]) {
    let (a, b): (u32, u32);
    a = x[i];
    unsafe { ptx_asm!(".reg .u32 t; add.u32 t, %1, 1; mul.lo.u32 %0, t, t;", out("=r") b, in("r") a) };
    out[j] = b + x[j];
}

#[kernel]
pub fn high_power(x: &[f32], n: usize, out: &mut [f32]) {
    for k in 0..n {
        let fourth = |h: usize| h.wrapping_mul(h).wrapping_mul(h.wrapping_mul(h));
        let power = |h: usize| fourth(fourth(fourth(h)));
        out[k] = x[power(power(power(power(k))))];
    }
}
