//! The minimum and maximum of two 16-bit integers at once. A `u32` holds the pair, with the first in its low half.

cuda_device_macros::instructions! {
    /// Returns the OPimum of `a` and `b` for each half. Needs sm_90.
    #[options(pure, nomem)]
    #[each(OP = "min max", TYPE = "u16x2 s16x2 relu.s16x2")]
    pub fn OP_TYPE(a: u32, b: u32) -> u32 = "OP.TYPE $result, $a, $b";
}
