//! Conversions between `f32` and the narrow floats: `tf32`, `f16`, `bf16`, and the 8-bit `e4m3` and `e5m2`.
//!
//! A narrow float is given as its bits. A pair has its first value in the low half. A `cvt` name gives the result's
//! type and then the input's.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Converts two `f32` values to a `TYPE` pair. Needs sm_80.
    #[each(ROUND = "=rn rz rn.relu", TYPE = "f16x2 bf16x2")]
    pub fn cvt_ROUND_TYPE_f32(lo: f32, hi: f32) -> u32 = "cvt.ROUND.TYPE.f32 $result, $hi, $lo";
    /// Converts two `f32` values to an `TYPE` pair. Needs sm_89.
    #[each(RELU = "- relu", TYPE = "e4m3x2 e5m2x2")]
    pub fn cvt_rn_satfinite_RELU_TYPE_f32(lo: f32, hi: f32) -> u16 = "cvt.rn.satfinite.RELU.TYPE.f32 $result, $hi, $lo";
    /// Converts an `f16x2` pair to an `TYPE` pair. Needs sm_89.
    #[each(RELU = "- relu", TYPE = "e4m3x2 e5m2x2")]
    pub fn cvt_rn_satfinite_RELU_TYPE_f16x2(packed: u32) -> u16 = "cvt.rn.satfinite.RELU.TYPE.f16x2 $result, $packed";
    /// Converts an `TYPE` pair to an `f16x2` pair. Needs sm_89.
    #[each(RELU = "- relu", TYPE = "e4m3x2 e5m2x2")]
    pub fn cvt_rn_RELU_f16x2_TYPE(packed: u16) -> u32 = "cvt.rn.RELU.f16x2.TYPE $result, $packed";
    /// Converts an `f32` to `tf32`, which has the same layout and 13 fewer bits of precision. Needs sm_80.
    #[each(SAT = "- satfinite")]
    pub fn cvt_rna_SAT_tf32_f32(value: f32) -> u32 = "cvt.rna.SAT.tf32.f32 $result, $value";
    /// Converts an `f32` to `tf32`. Needs sm_90, or sm_100 with `satfinite`.
    #[each(ROUND = "rn rz", RELU = "- relu", SAT = "- satfinite")]
    pub fn cvt_ROUND_RELU_SAT_tf32_f32(value: f32) -> u32 = "cvt.ROUND.RELU.SAT.tf32.f32 $result, $value";
}

/// Converts an `f32` to `bf16` by dropping its low 16 bits.
#[inline(always)]
pub fn f32_to_bf16(value: f32) -> u16 {
    (value.to_bits() >> 16) as u16
}

/// Converts an `f32` to the nearest `bf16`, and a tie to the even one. It works on every GPU.
#[inline(always)]
pub fn f32_to_bf16_rne(value: f32) -> u16 {
    const QUIET_NAN: u16 = 1 << 6;
    const HALF_A_STEP: u16 = 1 << 15;
    let (kept, dropped) = (f32_to_bf16(value), value.to_bits() as u16);
    // Setting the lowest dropped bit for an odd `kept` moves a tie, and nothing below it, above half a step.
    if value.is_nan() { kept | QUIET_NAN } else { kept + u16::from(dropped | (kept & 1) > HALF_A_STEP) }
}

/// Makes a pair from the bits of two `f16` values.
#[inline(always)]
pub const fn pack_f16_pair(lo: u16, hi: u16) -> u32 {
    (hi as u32) << 16 | lo as u32
}

/// Makes a pair from the bits of two `bf16` values.
#[inline(always)]
pub const fn pack_bf16_pair(lo: u16, hi: u16) -> u32 {
    pack_f16_pair(lo, hi)
}

/// Converts two `f32` values to a `bf16x2` pair by dropping their low 16 bits. `cvt_bf16x2_f32` rounds instead.
#[inline(always)]
pub fn f32_pair_to_packed_bf16(lo: f32, hi: f32) -> u32 {
    pack_bf16_pair(f32_to_bf16(lo), f32_to_bf16(hi))
}

macro_rules! widenings {
    ($($both:ident $first:ident $second:ident = $widen:expr;)*) => {$(
        /// Returns the first value of a pair.
        #[inline(always)]
        pub fn $first(packed: u32) -> f32 {
            $widen(packed as u16)
        }

        /// Returns the second value of a pair.
        #[inline(always)]
        pub fn $second(packed: u32) -> f32 {
            $first(packed >> 16)
        }

        /// Returns both values of a pair.
        #[inline(always)]
        pub fn $both(packed: u32) -> (f32, f32) {
            ($first(packed), $second(packed))
        }
    )*};
}

widenings! {
    cvt_f32x2_f16x2 cvt_f32_f16x2_lo cvt_f32_f16x2_hi = |bits| f16::from_bits(bits) as f32;
    cvt_f32x2_bf16x2 cvt_f32_bf16x2_lo cvt_f32_bf16x2_hi = |bits| f32::from_bits(u32::from(bits) << 16);
}
