use cuda_device::{DisjointSlice, kernel};

macro_rules! methods {
    ($x:expr, $y:expr) => {{
        let (x, y) = ($x, $y);
        let (sin, cos) = x.sin_cos();
        [
            x.sqrt(), x.cbrt(), x.exp(), x.exp2(), x.exp_m1(), x.ln(), x.ln_1p(), x.log2(), x.log10(), x.powf(y),
            x.powi(3), x.hypot(y), sin, cos, x.tan(), x.asin(), x.acos(), x.atan(), x.atan2(y), x.sinh(), x.cosh(),
            x.tanh(), x.floor(), x.ceil(), x.trunc(), x.round_ties_even(), x.abs(), x.min(y), x.max(y),
            x.copysign(y), x.recip(), x / y, x % y, x.mul_add(y, 0.0), x.round(),
        ]
    }};
}

#[kernel]
pub fn of_f32(x: &[f32], y: &[f32], mut out: DisjointSlice<[f32; 35]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = methods!(x[i.get()], y[i.get()]);
    }
}

#[kernel]
pub fn of_f64(x: &[f64], y: &[f64], mut out: DisjointSlice<[f64; 35]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = methods!(x[i.get()], y[i.get()]);
    }
}

#[kernel]
pub fn casts(x: &[f32], mut out: DisjointSlice<[i64; 4]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        let x = x[i.get()];
        *o = [x as u8 as i64, x as i32 as i64, x as u32 as i64, x as i64];
    }
}
