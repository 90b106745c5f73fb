use cuda_device::{kernel, ptx_asm};

#[kernel]
pub fn swap_halves(x: &mut [u64]) {
    let (first, mut second) = ((x[1] as u128) << 64 | x[0] as u128, (x[3] as u128) << 64 | x[2] as u128);
    let swapped: u128;
    unsafe {
        ptx_asm!("{ .reg .b64 a, b; mov.b128 {a, b}, %1; mov.b128 %0, {b, a}; }", out("=q") swapped, in("q") first);
        ptx_asm!("{ .reg .b64 a, b; mov.b128 {a, b}, %0; mov.b128 %0, {b, a}; }", inout("+q") second);
    }
    [x[0], x[1], x[2], x[3]] = [swapped as u64, (swapped >> 64) as u64, second as u64, (second >> 64) as u64];
}
