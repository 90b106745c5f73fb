//! The minimum and maximum of `f16` values, each given as its bits.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns the OPimum of `a` and `b`. Needs sm_80, or sm_86 with `xorsign`.
    #[each(OP = "min max", FTZ = "- ftz", NAN = "- NaN", SIGN = "- xorsign.abs")]
    pub fn OP_FTZ_NAN_SIGN_f16(a: u16, b: u16) -> u16 = "OP.FTZ.NAN.SIGN.f16 $result, $a, $b";
}
