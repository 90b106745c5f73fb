//! Byte permutations. Bytes 0 to 3 are those of `a` from the lowest, and bytes 4 to 7 are those of `b`.

cuda_device_macros::instructions! {
    #![options(pure, nomem)]

    /// Picks byte `i` of the result with nibble `i` of `selector`. If the nibble's top bit is set, the picked byte's
    /// sign fills that byte of the result.
    pub fn prmt(a: u32, b: u32, selector: u32) -> u32 = "prmt.b32 $result, $a, $b, $selector";
    /// Returns four bytes, counting up from byte `selector % 4`.
    pub fn prmt_f4e(a: u32, b: u32, selector: u32) -> u32 = "prmt.b32.f4e $result, $a, $b, $selector";
    /// Returns four bytes, counting down from byte `selector % 4`. Byte 7 comes after byte 0.
    pub fn prmt_b4e(a: u32, b: u32, selector: u32) -> u32 = "prmt.b32.b4e $result, $a, $b, $selector";
    /// Returns four copies of byte `selector % 4`.
    pub fn prmt_rc8(a: u32, selector: u32) -> u32 = "prmt.b32.rc8 $result, $a, 0, $selector";
    /// Returns two copies of half `selector % 2`.
    pub fn prmt_rc16(a: u32, selector: u32) -> u32 = "prmt.b32.rc16 $result, $a, 0, $selector";
    /// Replaces the bytes below byte `selector % 4` with copies of it.
    pub fn prmt_ecl(a: u32, selector: u32) -> u32 = "prmt.b32.ecl $result, $a, 0, $selector";
    /// Replaces the bytes above byte `selector % 4` with copies of it.
    pub fn prmt_ecr(a: u32, selector: u32) -> u32 = "prmt.b32.ecr $result, $a, 0, $selector";
}
