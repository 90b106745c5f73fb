//! Arithmetic on two `bf16` values at once. A `u32` holds the pair, with the first in its low half.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns `a + b` for each half. Needs sm_90.
    pub fn add_bf16x2(a: u32, b: u32) -> u32 = "add.rn.bf16x2 $result, $a, $b";
    /// Returns `a - b` for each half. Needs sm_90.
    pub fn sub_bf16x2(a: u32, b: u32) -> u32 = "sub.rn.bf16x2 $result, $a, $b";
    /// Returns `a * b` for each half. Needs sm_90.
    pub fn mul_bf16x2(a: u32, b: u32) -> u32 = "mul.rn.bf16x2 $result, $a, $b";
    /// Returns `a * b + c` for each half, rounded once. Needs sm_80.
    #[each(RELU = "- relu")]
    pub fn fma_RELU_bf16x2(a: u32, b: u32, c: u32) -> u32 = "fma.rn.RELU.bf16x2 $result, $a, $b, $c";
    /// Returns the magnitude of each half. Needs sm_80.
    pub fn abs_bf16x2(a: u32) -> u32 = "abs.bf16x2 $result, $a";
    /// Negates each half. Needs sm_80.
    pub fn neg_bf16x2(a: u32) -> u32 = "neg.bf16x2 $result, $a";
    /// Returns the OPimum of `a` and `b` for each half. Needs sm_80, or sm_86 with `xorsign`.
    #[each(OP = "min max", NAN = "- NaN", SIGN = "- xorsign.abs")]
    pub fn OP_NAN_SIGN_bf16x2(a: u32, b: u32) -> u32 = "OP.NAN.SIGN.bf16x2 $result, $a, $b";
}
