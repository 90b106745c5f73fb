//! Arithmetic on two `f32` values at once. A `u64` holds the pair, with the first in its low half.

use crate::Float2;

cuda_device_macros::instructions! {
    //! Needs sm_100.
    #![options(pure, nomem)]
    #![each(FTZ = "- ftz")]

    /// Returns `a + b` for each half.
    pub fn add_FTZ_f32x2(a: u64, b: u64) -> u64 = "add.rn.FTZ.f32x2 $result, $a, $b";
    /// Returns `a - b` for each half.
    pub fn sub_FTZ_f32x2(a: u64, b: u64) -> u64 = "sub.rn.FTZ.f32x2 $result, $a, $b";
    /// Returns `a * b` for each half.
    pub fn mul_FTZ_f32x2(a: u64, b: u64) -> u64 = "mul.rn.FTZ.f32x2 $result, $a, $b";
    /// Returns `a * b + c` for each half, rounded once.
    pub fn fma_FTZ_f32x2(a: u64, b: u64, c: u64) -> u64 = "fma.rn.FTZ.f32x2 $result, $a, $b, $c";
}

/// Makes a pair.
#[inline(always)]
pub fn pack_f32x2(lo: f32, hi: f32) -> u64 {
    u64::from(hi.to_bits()) << 32 | u64::from(lo.to_bits())
}

/// Returns the first value of a pair.
#[inline(always)]
pub fn unpack_f32x2_lo(value: u64) -> f32 {
    f32::from_bits(value as u32)
}

/// Returns the second value of a pair.
#[inline(always)]
pub fn unpack_f32x2_hi(value: u64) -> f32 {
    unpack_f32x2_lo(value >> 32)
}

/// Returns the sum of a pair's two values.
#[inline(always)]
pub fn horizontal_add_f32x2_packed(value: u64) -> f32 {
    unpack_f32x2_lo(value) + unpack_f32x2_hi(value)
}

/// Returns `a + b` for each element, in one instruction. Needs sm_100.
#[inline(always)]
pub fn add_float2(a: Float2, b: Float2) -> Float2 {
    unpack(add_f32x2(pack(a), pack(b)))
}

/// Returns `a * b + c` for each element, in one instruction. Needs sm_100.
#[inline(always)]
pub fn fma_float2(a: Float2, b: Float2, c: Float2) -> Float2 {
    unpack(fma_f32x2(pack(a), pack(b), pack(c)))
}

#[inline(always)]
fn pack(pair: Float2) -> u64 {
    pack_f32x2(pair.x(), pair.y())
}

#[inline(always)]
fn unpack(pair: u64) -> Float2 {
    Float2::new([unpack_f32x2_lo(pair), unpack_f32x2_hi(pair)])
}
