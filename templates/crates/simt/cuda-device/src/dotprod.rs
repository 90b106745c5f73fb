//! Dot products of small integers that are packed in 32 bits.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Returns `c` plus the dot product of the four signed bytes of `a` and of `b`.
    pub fn dp4a_s32(a: u32, b: u32, c: i32) -> i32 = "dp4a.s32.s32 $result, $a, $b, $c";
    /// Returns `c` plus the dot product of the four unsigned bytes of `a` and of `b`.
    pub fn dp4a_u32(a: u32, b: u32, c: u32) -> u32 = "dp4a.u32.u32 $result, $a, $b, $c";
    /// Returns `c` plus the dot product of the two signed halves of `a` and the two low signed bytes of `b`.
    pub fn dp2a_s32(a: u32, b: u32, c: i32) -> i32 = "dp2a.lo.s32.s32 $result, $a, $b, $c";
    /// Returns `c` plus the dot product of the two unsigned halves of `a` and the two low unsigned bytes of `b`.
    pub fn dp2a_u32(a: u32, b: u32, c: u32) -> u32 = "dp2a.lo.u32.u32 $result, $a, $b, $c";
}
