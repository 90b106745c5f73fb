//! Integer instructions that Rust has no method for.

cuda_device_macros::instructions! {
    /// Returns the OPimum of `a` and `b`. Needs sm_90.
    #[options(pure, nomem)]
    #[each(OP = "min max")]
    pub fn OP_relu_s32(a: i32, b: i32) -> i32 = "OP.relu.s32 $result, $a, $b";
}
