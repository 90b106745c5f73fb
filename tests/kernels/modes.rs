use cuda_device::*;

#[kernel]
pub fn checked(how: u32, a: i32, b: i32, out: &mut [i32]) {
    debug_assert!(how != 9, "how is {how}");
    out[0] = match how {
        0 => a + b,
        1 => a - b,
        2 => a * b,
        3 => -a,
        4 => a << b,
        5 => a.wrapping_add(b),
        _ => cfg!(debug_assertions) as i32 + LEVEL,
    };
}

#[cfg(debug_assertions)]
const LEVEL: i32 = 10;
#[cfg(not(debug_assertions))]
const LEVEL: i32 = 20;

#[kernel]
pub fn products(a: &[f32], b: &[f32], c: &[f32], mut out: DisjointSlice<[f32; 4]>) {
    if let Some((out, i)) = out.get_mut_indexed() {
        let (a, b, c) = (a[i.get()], b[i.get()], c[i.get()]);
        *out = [a * b + c, c - b * b, a.mul_add(b, c), ((a as f64 / 3.0) * (b as f64 * 3.0) + c as f64) as f32];
    }
}

#[kernel]
pub fn generic<T: Copy + core::ops::Mul<Output = T> + core::ops::Add<Output = T>>(x: &[T], out: &mut [T]) {
    out[0] = x[0] * x[1] + x[2];
}
