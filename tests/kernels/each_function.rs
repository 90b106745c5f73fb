// test_device_arithmetic.py fills in the calls.
use cuda_device::{kernel, thread};

trait Bits {
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! bits {
    ($($ty:ty: $of:expr, $bits:expr;)*) => {$(
        impl Bits for $ty {
            #[inline(always)]
            fn of(bits: u64) -> Self {
                $of(bits as _)
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                $bits(self) as u64
            }
        }
    )*};
}

bits! {
    u16: u16::from_le, u16::to_le;
    u32: u32::from_le, u32::to_le;
    i32: i32::from_le, i32::to_le;
    u64: u64::from_le, u64::to_le;
    f32: f32::from_bits, f32::to_bits;
    f64: f64::from_bits, f64::to_bits;
}

#[kernel]
pub fn each_function(operands: &[u64], out: &mut [u64]) {
    let t = thread::threadIdx_x() as usize;
    // CALLS
}
