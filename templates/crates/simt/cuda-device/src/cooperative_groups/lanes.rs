//! Groups within one warp.

use super::{ThreadBlock, ThreadGroup};
use crate::warp::{self, lane_id};

/// A group within one warp, whose threads exchange values through registers. All of them must make each call.
///
/// Bit `k` of a returned mask stands for the thread of rank `k`. In a shuffle, a thread whose source is outside the
/// group keeps its own value.
pub trait WarpCollective: ThreadGroup {
    /// Returns a mask of the threads whose predicate is true.
    fn ballot(&self, predicate: bool) -> u32;
    /// Returns whether every thread's predicate is true.
    fn all(&self, predicate: bool) -> bool;
    /// Returns whether some thread's predicate is true.
    fn any(&self, predicate: bool) -> bool;
    /// Returns the `var` of the thread with rank `src_rank`.
    fn shfl(&self, var: u32, src_rank: u32) -> u32;
    /// Returns the `var` of the lane whose number is this lane's XOR `lane_mask`.
    fn shfl_xor(&self, var: u32, lane_mask: u32) -> u32;
    /// Returns the `var` of the lane that is `delta` above this one.
    fn shfl_down(&self, var: u32, delta: u32) -> u32;
    /// Returns the `var` of the lane that is `delta` below this one.
    fn shfl_up(&self, var: u32, delta: u32) -> u32;
    /// Does what `shfl` does, for an `f32`.
    #[inline(always)]
    fn shfl_f32(&self, var: f32, src_rank: u32) -> f32 {
        f32::from_bits(self.shfl(var.to_bits(), src_rank))
    }
    /// Does what `shfl_xor` does, for an `f32`.
    #[inline(always)]
    fn shfl_xor_f32(&self, var: f32, lane_mask: u32) -> f32 {
        f32::from_bits(self.shfl_xor(var.to_bits(), lane_mask))
    }
    /// Does what `shfl_down` does, for an `f32`.
    #[inline(always)]
    fn shfl_down_f32(&self, var: f32, delta: u32) -> f32 {
        f32::from_bits(self.shfl_down(var.to_bits(), delta))
    }
    /// Does what `shfl_up` does, for an `f32`.
    #[inline(always)]
    fn shfl_up_f32(&self, var: f32, delta: u32) -> f32 {
        f32::from_bits(self.shfl_up(var.to_bits(), delta))
    }
    /// Returns a mask of the threads that hold the same value as this one.
    fn match_any(&self, value: u32) -> u32;
    /// Does what `match_any` does, for 64 bits.
    fn match_any_i64(&self, value: u64) -> u32;
    /// Returns a mask of the whole group if all its threads hold the same value, and otherwise 0.
    fn match_all(&self, value: u32) -> u32;
    /// Does what `match_all` does, for 64 bits.
    fn match_all_i64(&self, value: u64) -> u32;
}

/// `N` consecutive lanes of a warp.
#[derive(Clone, Copy, Debug)]
pub struct WarpTile<const N: u32>(());

impl ThreadBlock {
    /// Splits the block into tiles of `N` threads, and returns this thread's. `N` is a power of two, up to 32.
    #[inline(always)]
    pub fn tiled_partition<const N: u32>(self) -> WarpTile<N> {
        const { assert!(N.is_power_of_two() && N <= 32, "a WarpTile's size must be a power of two, up to 32") };
        WarpTile(())
    }
}

impl<const N: u32> WarpTile<N> {
    #[inline(always)]
    fn first_lane(&self) -> u32 {
        lane_id() % 32 / N * N
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        u32::MAX >> (32 - N) << self.first_lane()
    }

    #[inline(always)]
    fn lane_of(&self, rank: u32) -> u32 {
        self.first_lane() + rank % N
    }

    #[inline(always)]
    fn ranks_of(&self, lanes: u32) -> u32 {
        lanes >> self.first_lane()
    }

    #[inline(always)]
    fn count_and_rank(&self) -> (u32, u32) {
        (N, lane_id() % N)
    }
}

/// The lanes of a warp that were running together when the group was made.
#[derive(Clone, Copy, Debug)]
pub struct CoalescedThreads(pub(super) u32);

/// Returns the lanes that happen to make this call together.
#[inline(always)]
pub fn coalesced_threads() -> CoalescedThreads {
    CoalescedThreads(warp::active_mask())
}

impl CoalescedThreads {
    /// Returns a mask in which bit `k` says whether lane `k` is in the group.
    #[inline(always)]
    pub fn raw_mask(&self) -> u32 {
        self.0
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        self.0
    }

    #[inline(always)]
    fn lane_of(&self, rank: u32) -> u32 {
        // A binary search for the highest lane that has at most `rank` members below it.
        let below = |lane: u32| (self.0 & !(u32::MAX << lane)).count_ones();
        let steps = [16, 8, 4, 2, 1].into_iter();
        let found = steps.fold(0, |lane, step| if below(lane + step) <= rank { lane + step } else { lane });
        if rank < self.size() { found } else { lane_id() }
    }

    #[inline(always)]
    fn ranks_of(&self, lanes: u32) -> u32 {
        let (mut ranks, mut left) = (0, lanes);
        while left != 0 {
            let lower_lanes = !left & (left - 1);
            ranks |= 1 << (self.0 & lower_lanes).count_ones();
            left &= left - 1;
        }
        ranks
    }

    #[inline(always)]
    fn count_and_rank(&self) -> (u32, u32) {
        (self.0.count_ones(), (self.0 & warp::lanemask_lt()).count_ones())
    }
}

/// Returns a shuffle's operand, or 0 if the lane that it selects is outside `mask`.
#[inline(always)]
fn within(mask: u32, operand: u32, source: fn(u32, u32) -> u32) -> u32 {
    // The hardware itself handles a source that is outside the warp.
    let is_member = mask == u32::MAX || mask.unbounded_shr(source(lane_id(), operand % 32)) & 1 == 1;
    if is_member { operand } else { 0 }
}

macro_rules! methods {
    ($this:ident: $($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(&$this, $($argument: $ty),*) $(-> $result)? {
            $body
        }
    )*};
}

macro_rules! collectives {
    ($([$($generics:tt)*] $group:ty;)*) => {$(
        impl<$($generics)*> ThreadGroup for $group {
            methods! { self:
                size() -> u32 = self.count_and_rank().0;
                thread_rank() -> u32 = self.count_and_rank().1;
                sync() = warp::sync_mask(self.mask());
            }
        }

        impl<$($generics)*> WarpCollective for $group {
            methods! { self:
                ballot(predicate: bool) -> u32 = self.ranks_of(warp::ballot_sync(self.mask(), predicate) & self.mask());
                all(predicate: bool) -> bool = warp::all_sync(self.mask(), predicate);
                any(predicate: bool) -> bool = warp::any_sync(self.mask(), predicate);
                shfl(var: u32, src_rank: u32) -> u32 = warp::shuffle_sync(self.mask(), var, self.lane_of(src_rank));
                shfl_xor(var: u32, lane_mask: u32) -> u32 =
                    warp::shuffle_xor_sync(self.mask(), var, within(self.mask(), lane_mask, |lane, flip| lane ^ flip));
                shfl_down(var: u32, delta: u32) -> u32 =
                    warp::shuffle_down_sync(self.mask(), var, within(self.mask(), delta, u32::wrapping_add));
                shfl_up(var: u32, delta: u32) -> u32 =
                    warp::shuffle_up_sync(self.mask(), var, within(self.mask(), delta, u32::wrapping_sub));
                match_any(value: u32) -> u32 = self.ranks_of(warp::match_any_sync(self.mask(), value));
                match_any_i64(value: u64) -> u32 = self.ranks_of(warp::match_any_i64_sync(self.mask(), value));
                match_all(value: u32) -> u32 = self.ranks_of(warp::match_all_sync(self.mask(), value));
                match_all_i64(value: u64) -> u32 = self.ranks_of(warp::match_all_i64_sync(self.mask(), value));
            }
        }
    )*};
}

collectives! {
    [const N: u32] WarpTile<N>;
    [] CoalescedThreads;
}
