//! Arithmetic on `f32` and `f64` with a chosen rounding, and the hardware's fast approximations.
//!
//! The compiler never fuses these operations with their neighbours.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]
    #![each(ROUND = "rn rz rm rp", FTZ = "- ftz")]

    /// Returns `a + b`.
    #[each(SAT = "- sat")]
    pub fn add_ROUND_FTZ_SAT_f32(a: f32, b: f32) -> f32 = "add.ROUND.FTZ.SAT.f32 $result, $a, $b";
    /// Returns `a * b`.
    pub fn mul_ROUND_FTZ_f32(a: f32, b: f32) -> f32 = "mul.ROUND.FTZ.f32 $result, $a, $b";
    /// Returns `a / b`.
    pub fn div_ROUND_FTZ_f32(a: f32, b: f32) -> f32 = "div.ROUND.FTZ.f32 $result, $a, $b";
    /// Returns `a * b + c`, rounded once.
    #[each(SAT = "- sat")]
    pub fn fma_ROUND_FTZ_SAT_f32(a: f32, b: f32, c: f32) -> f32 = "fma.ROUND.FTZ.SAT.f32 $result, $a, $b, $c";
    /// Returns `1 / a`.
    pub fn rcp_ROUND_FTZ_f32(a: f32) -> f32 = "rcp.ROUND.FTZ.f32 $result, $a";
    /// Returns the square root of `a`.
    pub fn sqrt_ROUND_FTZ_f32(a: f32) -> f32 = "sqrt.ROUND.FTZ.f32 $result, $a";
}

cuda_device_macros::instructions! {
    #![options(pure, nomem)]
    #![each(ROUND = "rn rz rm rp")]

    /// Returns `a + b`.
    pub fn add_ROUND_f64(a: f64, b: f64) -> f64 = "add.ROUND.f64 $result, $a, $b";
    /// Returns `a * b`.
    pub fn mul_ROUND_f64(a: f64, b: f64) -> f64 = "mul.ROUND.f64 $result, $a, $b";
    /// Returns `a / b`.
    pub fn div_ROUND_f64(a: f64, b: f64) -> f64 = "div.ROUND.f64 $result, $a, $b";
    /// Returns `a * b + c`, rounded once.
    pub fn fma_ROUND_f64(a: f64, b: f64, c: f64) -> f64 = "fma.ROUND.f64 $result, $a, $b, $c";
    /// Returns `1 / a`.
    pub fn rcp_ROUND_f64(a: f64) -> f64 = "rcp.ROUND.f64 $result, $a";
    /// Returns the square root of `a`.
    pub fn sqrt_ROUND_f64(a: f64) -> f64 = "sqrt.ROUND.f64 $result, $a";
}

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns the sine of `a` radians.
    #[each(FTZ = "- ftz")]
    pub fn sin_approx_FTZ_f32(a: f32) -> f32 = "sin.approx.FTZ.f32 $result, $a";
    /// Returns the cosine of `a` radians.
    #[each(FTZ = "- ftz")]
    pub fn cos_approx_FTZ_f32(a: f32) -> f32 = "cos.approx.FTZ.f32 $result, $a";
    /// Returns 2 to the power of `a`.
    #[each(FTZ = "- ftz")]
    pub fn ex2_approx_FTZ_f32(a: f32) -> f32 = "ex2.approx.FTZ.f32 $result, $a";
    /// Returns the base-2 logarithm of `a`.
    #[each(FTZ = "- ftz")]
    pub fn lg2_approx_FTZ_f32(a: f32) -> f32 = "lg2.approx.FTZ.f32 $result, $a";
    /// Returns the square root of `a`.
    #[each(FTZ = "- ftz")]
    pub fn sqrt_approx_FTZ_f32(a: f32) -> f32 = "sqrt.approx.FTZ.f32 $result, $a";
    /// Returns 1 over the square root of `a`.
    #[each(FTZ = "- ftz")]
    pub fn rsqrt_approx_FTZ_f32(a: f32) -> f32 = "rsqrt.approx.FTZ.f32 $result, $a";
    /// Returns 1 over the square root of `a`.
    pub fn rsqrt_approx_f64(a: f64) -> f64 = "rsqrt.approx.f64 $result, $a";
    /// Returns `1 / a`.
    pub fn rcp_approx_ftz_f32(a: f32) -> f32 = "rcp.approx.ftz.f32 $result, $a";
    /// Returns `1 / a`, to about 20 bits.
    pub fn rcp_approx_ftz_f64(a: f64) -> f64 = "rcp.approx.ftz.f64 $result, $a";
    /// Returns the hyperbolic tangent of `a`.
    pub fn tanh_approx_f32(a: f32) -> f32 = "tanh.approx.f32 $result, $a";
    /// Returns the OPimum of `a` and `b`. Needs sm_86.
    #[each(OP = "min max", FTZ = "- ftz", NAN = "- NaN")]
    pub fn OP_FTZ_NAN_xorsign_abs_f32(a: f32, b: f32) -> f32 = "OP.FTZ.NAN.xorsign.abs.f32 $result, $a, $b";
}
