//! Converts a generic pointer to an address in one of PTX's state spaces. `instructions!` calls these.

// Rust cannot name an address space, so an LLVM pass defines these as casts, which fold into the address arithmetic.
unsafe extern "C" {
    safe fn __rustkernel_to_global(pointer: *const u8) -> u64;
    safe fn __rustkernel_to_shared(pointer: *const u8) -> u64;
}

#[inline(always)]
pub fn global(pointer: *const u8) -> u64 {
    __rustkernel_to_global(pointer)
}

#[inline(always)]
pub fn shared(pointer: *const u8) -> u32 {
    __rustkernel_to_shared(pointer) as u32
}

#[inline(always)]
pub fn cluster(pointer: *const u8) -> u32 {
    // A block's own shared addresses are valid in the cluster's space. LLVM folds this test for a shared static.
    if is_in_this_block(pointer) { shared(pointer) } else { in_any_block(pointer as u64) as u32 }
}

intrinsics! {
    fn is_in_this_block(pointer: *const u8) -> bool = "isspacep.shared";
}

cuda_device_macros::instructions! {
    #[options(pure, nomem)]
    fn in_any_block(generic: u64) -> u64 = "cvta.to.shared::cluster.u64 $result, $generic";
}
