//! Arithmetic on two `f16` values at once. A `u32` holds the pair, with the first in its low half.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns `a + b` for each half.
    pub fn add_f16x2(a: u32, b: u32) -> u32 = "add.rn.f16x2 $result, $a, $b";
    /// Returns `a - b` for each half.
    pub fn sub_f16x2(a: u32, b: u32) -> u32 = "sub.rn.f16x2 $result, $a, $b";
    /// Returns `a * b` for each half.
    pub fn mul_f16x2(a: u32, b: u32) -> u32 = "mul.rn.f16x2 $result, $a, $b";
    /// Returns `a * b + c` for each half, rounded once. Needs sm_80 with `relu`.
    #[each(FTZ = "- ftz", CLAMP = "- sat relu")]
    pub fn fma_FTZ_CLAMP_f16x2(a: u32, b: u32, c: u32) -> u32 = "fma.rn.FTZ.CLAMP.f16x2 $result, $a, $b, $c";
    /// Returns the magnitude of each half.
    pub fn abs_f16x2(a: u32) -> u32 = "abs.f16x2 $result, $a";
    /// Negates each half.
    pub fn neg_f16x2(a: u32) -> u32 = "neg.f16x2 $result, $a";
    /// Returns the OPimum of `a` and `b` for each half. Needs sm_80, or sm_86 with `xorsign`.
    #[each(OP = "min max", FTZ = "- ftz", NAN = "- NaN", SIGN = "- xorsign.abs")]
    pub fn OP_FTZ_NAN_SIGN_f16x2(a: u32, b: u32) -> u32 = "OP.FTZ.NAN.SIGN.f16x2 $result, $a, $b";
}
