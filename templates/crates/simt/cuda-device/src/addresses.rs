//! Converts a generic pointer to an address in one of PTX's state spaces. `instructions!` calls these.

use core::arch::asm;

macro_rules! conversions {
    ($($name:ident -> $address:ty = $space:literal;)*) => {$(
        #[inline(always)]
        pub fn $name(pointer: *const u8) -> $address {
            let (generic, address): (_, u64);
            generic = pointer.expose_provenance();
            unsafe {
                asm!(concat!("cvta.to.", $space, ".u64 {}, {};"), out(reg64) address, in(reg64) generic, options(pure, nomem))
            };
            address as $address
        }
    )*};
}

conversions! {
    global -> u64 = "global";
    shared -> u32 = "shared";
    cluster -> u32 = "shared::cluster";
}
