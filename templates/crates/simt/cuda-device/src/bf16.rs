//! The minimum and maximum of `bf16` values, each given as its bits.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns the OPimum of `a` and `b`. Needs sm_80, or sm_86 with `xorsign`.
    #[each(OP = "min max", NAN = "- NaN", SIGN = "- xorsign.abs")]
    pub fn OP_NAN_SIGN_bf16(a: u16, b: u16) -> u16 = "OP.NAN.SIGN.bf16 $result, $a, $b";
}
