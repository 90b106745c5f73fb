//! Warp collectives. A `mask` selects the participating lanes, all of which must make the call.

use crate::thread::{blockDim_x, threadIdx_x};
use core::arch::asm;

const EVERY_LANE: u32 = u32::MAX;

intrinsics! {
    /// Returns this thread's position in its warp, from 0 to 31.
    pub fn lane_id() -> u32 = "read.ptx.sreg.laneid";
    /// Returns the hardware slot of this warp, which may change. For the warp's index in its block, use `warp_id`.
    pub fn warpid() -> u32 = "read.ptx.sreg.warpid";
    /// Returns a mask of this lane alone.
    pub fn lanemask_eq() -> u32 = "read.ptx.sreg.lanemask.eq";
    /// Returns a mask of the lanes below this one.
    pub fn lanemask_lt() -> u32 = "read.ptx.sreg.lanemask.lt";
    /// Returns a mask of this lane and those below it.
    pub fn lanemask_le() -> u32 = "read.ptx.sreg.lanemask.le";
    /// Returns a mask of the lanes above this one.
    pub fn lanemask_gt() -> u32 = "read.ptx.sreg.lanemask.gt";
    /// Returns a mask of this lane and those above it.
    pub fn lanemask_ge() -> u32 = "read.ptx.sreg.lanemask.ge";
    /// Returns a mask of the lanes that happen to execute this instruction together.
    pub fn active_mask() -> u32 = "activemask";
    /// Waits until all the lanes in `mask` have reached this barrier.
    pub fn sync_mask(mask: u32) = "bar.warp.sync";

    /// Returns whether the predicate is true in every lane of `mask`.
    pub fn all_sync(mask: u32, predicate: bool) -> bool = "vote.all.sync";
    /// Returns whether the predicate is true in some lane of `mask`.
    pub fn any_sync(mask: u32, predicate: bool) -> bool = "vote.any.sync";
    /// Returns a mask of the lanes whose predicate is true.
    pub fn ballot_sync(mask: u32, predicate: bool) -> u32 = "vote.ballot.sync";
    /// Returns a mask of the lanes that hold the same value as this lane.
    pub fn match_any_sync(mask: u32, value: u32) -> u32 = "match.any.sync.i32";
    /// Does what `match_any_sync` does, for 64 bits.
    pub fn match_any_i64_sync(mask: u32, value: u64) -> u32 = "match.any.sync.i64";

    fn from_lane(mask: u32, value: u32, lane: u32, last: u32) -> u32 = "shfl.sync.idx.i32";
    fn from_partner(mask: u32, value: u32, flip: u32, last: u32) -> u32 = "shfl.sync.bfly.i32";
    fn from_above(mask: u32, value: u32, delta: u32, last: u32) -> u32 = "shfl.sync.down.i32";
    fn from_below(mask: u32, value: u32, delta: u32, first: u32) -> u32 = "shfl.sync.up.i32";
}

/// Returns this warp's index in a 1-D block.
#[inline(always)]
pub fn warp_id() -> u32 {
    threadIdx_x() / 32
}

/// Returns the number of lanes that this warp has in a 1-D block: 32, or fewer in the last warp.
#[inline(always)]
pub fn live_lanes_1d() -> u32 {
    (blockDim_x() - 32 * warp_id()).min(32)
}

/// Returns a number that is greater than every `warpid`.
#[inline(always)]
pub fn nwarpid() -> u32 {
    let slots;
    unsafe { asm!("mov.u32 {}, %nwarpid;", out(reg32) slots, options(pure, nomem)) };
    slots
}

/// Returns whether the predicate is true in all 32 lanes.
#[inline(always)]
pub fn all(predicate: bool) -> bool {
    all_sync(EVERY_LANE, predicate)
}

/// Returns whether the predicate is true in any of the 32 lanes.
#[inline(always)]
pub fn any(predicate: bool) -> bool {
    any_sync(EVERY_LANE, predicate)
}

/// Returns a mask of the lanes whose predicate is true. All 32 must make the call.
#[inline(always)]
pub fn ballot(predicate: bool) -> u32 {
    ballot_sync(EVERY_LANE, predicate)
}

/// Returns the number of lanes whose predicate is true.
#[inline(always)]
pub fn popc(predicate: bool) -> u32 {
    ballot(predicate).count_ones()
}

/// Elects one lane. Returns that lane's number, and whether it is the calling lane. Needs sm_90.
#[inline(always)]
pub fn elect_sync(mask: u32) -> (u32, bool) {
    let (leader, chosen): (u32, u32);
    unsafe {
        asm!(
            "{{ .reg .pred %chosen; elect.sync {}|%chosen, {}; selp.u32 {}, 1, 0, %chosen; }}",
            out(reg32) leader, in(reg32) mask, out(reg32) chosen,
        )
    };
    (leader, chosen != 0)
}

/// Returns true in exactly one lane of `mask`. Needs sm_90.
#[inline(always)]
pub fn is_elected_sync(mask: u32) -> bool {
    elect_sync(mask).1
}

macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident($value:ident in $reg:ident) -> $result:ident = $ptx:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(mask: u32, value: $value) -> $result {
            let result;
            unsafe { asm!(concat!($ptx, " {}, {}, {};"), out(reg32) result, in($reg) value, in(reg32) mask) };
            result
        }
    )*};
}

collectives! {
    /// Returns the participating lanes if they all hold the same value, and otherwise 0.
    match_all_sync(u32 in reg32) -> u32 = "match.all.sync.b32";
    /// Does what `match_all_sync` does, for 64 bits.
    match_all_i64_sync(u64 in reg64) -> u32 = "match.all.sync.b64";
    /// Returns the sum of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_add(u32 in reg32) -> u32 = "redux.sync.add.u32";
    /// Returns the least of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_min_u32(u32 in reg32) -> u32 = "redux.sync.min.u32";
    /// Returns the greatest of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_max_u32(u32 in reg32) -> u32 = "redux.sync.max.u32";
    /// Returns the least of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_min_i32(i32 in reg32) -> i32 = "redux.sync.min.s32";
    /// Returns the greatest of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_max_i32(i32 in reg32) -> i32 = "redux.sync.max.s32";
    /// Returns the bitwise AND of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_and(u32 in reg32) -> u32 = "redux.sync.and.b32";
    /// Returns the bitwise OR of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_or(u32 in reg32) -> u32 = "redux.sync.or.b32";
    /// Returns the bitwise XOR of the values in the lanes of `mask`. Needs sm_80.
    redux_sync_xor(u32 in reg32) -> u32 = "redux.sync.xor.b32";
}

/// Defines shuffles, which move 32 bits at a time. A lane whose source is outside the warp keeps its own value.
macro_rules! shuffles {
    ($($how:ident $edge:literal $source:literal: $($value:ident $whole:ident $masked:ident),*;)*) => {$($(
        #[doc = concat!("Returns the value of ", $source, ", among the lanes of `mask`.")]
        #[inline(always)]
        pub fn $masked(mask: u32, value: $value, by: u32) -> $value {
            let mut bytes = value.to_ne_bytes();
            for word in bytes.as_chunks_mut().0 {
                *word = $how(mask, u32::from_ne_bytes(*word), by, $edge).to_ne_bytes();
            }
            $value::from_ne_bytes(bytes)
        }

        #[doc = concat!("Returns the value of ", $source, ". All 32 lanes must make the call.")]
        #[inline(always)]
        pub fn $whole(value: $value, by: u32) -> $value {
            $masked(EVERY_LANE, value, by)
        }
    )*)*};
}

shuffles! {
    from_lane 31 "lane `by`":
        u32 shuffle shuffle_sync, u64 shuffle_u64 shuffle_u64_sync,
        f32 shuffle_f32 shuffle_f32_sync, f64 shuffle_f64 shuffle_f64_sync;
    from_partner 31 "the lane whose number is this lane's XOR `by`":
        u32 shuffle_xor shuffle_xor_sync, u64 shuffle_xor_u64 shuffle_xor_u64_sync,
        f32 shuffle_xor_f32 shuffle_xor_f32_sync, f64 shuffle_xor_f64 shuffle_xor_f64_sync;
    from_above 31 "the lane `by` above this one, or this lane's if there is none":
        u32 shuffle_down shuffle_down_sync, u64 shuffle_down_u64 shuffle_down_u64_sync,
        f32 shuffle_down_f32 shuffle_down_f32_sync, f64 shuffle_down_f64 shuffle_down_f64_sync;
    from_below 0 "the lane `by` below this one, or this lane's if there is none":
        u32 shuffle_up shuffle_up_sync, u64 shuffle_up_u64 shuffle_up_u64_sync,
        f32 shuffle_up_f32 shuffle_up_f32_sync, f64 shuffle_up_f64 shuffle_up_f64_sync;
}

macro_rules! reductions {
    ($($value:ident $partner:ident $lane:ident: $($whole:ident $partial:ident $combine:expr),*;)*) => {$($(
        /// Reduces over all 32 lanes. Every lane gets the result.
        #[inline(always)]
        pub fn $whole(value: $value) -> $value {
            [16, 8, 4, 2, 1].into_iter().fold(value, |value, flip| $combine(value, $partner(value, flip)))
        }

        /// Reduces over the first `live_lanes` lanes. Each of them gets the result.
        #[inline(always)]
        pub fn $partial(mut value: $value, live_lanes: u32) -> $value {
            let mask = EVERY_LANE >> (32 - live_lanes.clamp(1, 32));
            for step in [16, 8, 4, 2, 1] {
                let source = lane_id() + step;
                let other = $lane(mask, value, if source < live_lanes { source } else { lane_id() });
                if source < live_lanes {
                    value = $combine(value, other);
                }
            }
            $lane(mask, value, 0)
        }
    )*)*};
}

reductions! {
    f32 shuffle_xor_f32 shuffle_f32_sync:
        reduce_sum_f32 reduce_sum_f32_partial core::ops::Add::add,
        reduce_min_f32 reduce_min_f32_partial f32::min,
        reduce_max_f32 reduce_max_f32_partial f32::max;
    f64 shuffle_xor_f64 shuffle_f64_sync:
        reduce_sum_f64 reduce_sum_f64_partial core::ops::Add::add,
        reduce_min_f64 reduce_min_f64_partial f64::min,
        reduce_max_f64 reduce_max_f64_partial f64::max;
}
