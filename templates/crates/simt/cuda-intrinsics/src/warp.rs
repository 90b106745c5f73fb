//! Warp collectives. A `mask` selects the participating lanes, all of which must make the call.

pub use cuda_device::warp::{active_mask, nwarpid, warpid};

unsafe_versions! { warp:
    sync_mask(mask: u32),
    elect_sync(mask: u32) -> (u32, bool),
    all_sync(mask: u32, predicate: bool) -> bool,
    any_sync(mask: u32, predicate: bool) -> bool,
    ballot_sync(mask: u32, predicate: bool) -> u32,
    match_any_i64_sync(mask: u32, value: u64) -> u32,
    match_all_i64_sync(mask: u32, value: u64) -> u32,
}

macro_rules! on_values {
    ($($ty:ty: $($collective:ident)*, $($shuffle:ident)*;)*) => {$(
        unsafe_versions!(warp: $($collective(mask: u32, value: $ty) -> $ty),*);
        unsafe_versions!(warp: $($shuffle(mask: u32, value: $ty, by: u32) -> $ty),*);
    )*};
}

on_values! {
    u32: match_any_sync match_all_sync
        redux_sync_add redux_sync_min_u32 redux_sync_max_u32 redux_sync_and redux_sync_or redux_sync_xor,
        shuffle_sync shuffle_xor_sync shuffle_down_sync shuffle_up_sync;
    i32: redux_sync_min_i32 redux_sync_max_i32, ;
    u64: , shuffle_u64_sync shuffle_xor_u64_sync shuffle_down_u64_sync shuffle_up_u64_sync;
    f32: , shuffle_f32_sync shuffle_xor_f32_sync shuffle_down_f32_sync shuffle_up_f32_sync;
}

/// Returns whether all the lanes in `mask` have the same predicate.
///
/// # Safety
/// Every participating thread must make the call.
#[inline(always)]
pub unsafe fn uni_sync(mask: u32, predicate: bool) -> bool {
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.vote.uni.sync"]
        safe fn vote(mask: u32, predicate: bool) -> bool;
    }
    vote(mask, predicate)
}
