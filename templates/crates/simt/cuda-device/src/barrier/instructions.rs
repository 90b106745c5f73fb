// `cuda_intrinsics` includes this file too, with its own meaning of `Barrier`.

cuda_device_macros::instructions! {
    //! Needs sm_80.
    //!
    //! # Safety
    //! `bar` must be in this block's shared memory. One thread initialises it, before any other use.

    /// Prepares a barrier whose phases each end after `expected_count` arrivals.
    pub unsafe fn mbarrier_init(#[shared] bar: *mut Barrier, expected_count: u32)
        = "mbarrier.init.shared.b64 [$bar], $expected_count";
    /// Ends a barrier's life, so that its memory may be used for something else.
    pub unsafe fn mbarrier_inval(#[shared] bar: *mut Barrier) = "mbarrier.inval.shared.b64 [$bar]";
    /// Arrives at the barrier without waiting, and returns a token for the current phase.
    pub unsafe fn mbarrier_arrive(#[shared] bar: *const Barrier) -> u64 = "mbarrier.arrive.shared.b64 $result, [$bar]";
    /// Returns at once whether the phase of `token` has ended.
    pub unsafe fn mbarrier_test_wait(#[shared] bar: *const Barrier, token: u64) -> bool
        = "mbarrier.test_wait.shared.b64 $result, [$bar], $token";
}

cuda_device_macros::instructions! {
    //! Needs sm_90.
    //!
    //! # Safety
    //! `bar` must be an initialised barrier in this block's shared memory.

    /// Makes the current phase wait for `bytes` more bytes from TMA copies, arrives, and returns the phase's token.
    /// `_tx_count` is ignored.
    pub unsafe fn mbarrier_arrive_expect_tx(#[shared] bar: *const Barrier, _tx_count: u32, bytes: u32) -> u64
        = "mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 $result, [$bar], $bytes";
    /// Does what `mbarrier_arrive_expect_tx` does, at cluster scope.
    pub unsafe fn mbarrier_arrive_expect_tx_cluster(#[shared] bar: *const Barrier, _tx_count: u32, bytes: u32) -> u64
        = "mbarrier.arrive.expect_tx.relaxed.cluster.shared::cta.b64 $result, [$bar], $bytes";
    /// Returns whether the phase of `token` has ended. It may first wait for a while, so call it in a loop.
    pub unsafe fn mbarrier_try_wait(#[shared] bar: *const Barrier, token: u64) -> bool
        = "mbarrier.try_wait.shared.b64 $result, [$bar], $token";
    /// Returns whether the phase with this parity has ended. The first phase has parity 0, and the next has 1.
    /// It may first wait for a while, so call it in a loop.
    pub unsafe fn mbarrier_try_wait_parity(#[shared] bar: *const Barrier, parity: u32) -> bool
        = "mbarrier.try_wait.parity.shared::cta.b64 $result, [$bar], $parity";
    /// Does what `mbarrier_try_wait_parity` does, and also acquires the writes of other blocks that arrived.
    pub unsafe fn mbarrier_try_wait_parity_cluster(#[shared] bar: *const Barrier, parity: u32) -> bool
        = "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 $result, [$bar], $parity";
}

/// Arrives at a barrier in any block of the cluster. Get its address from `cluster::map_shared_rank`. Needs sm_90.
///
/// # Safety
/// The barrier must be initialised, and its block must still be running.
#[inline(always)]
pub unsafe fn mbarrier_arrive_cluster(remote_bar_addr: u64) {
    // The address is generic if it is from a pointer, but inline PTX may have made it in the `shared::cluster` space.
    let address =
        u32::try_from(remote_bar_addr).unwrap_or_else(|_| crate::addresses::cluster(remote_bar_addr as *const u8));
    unsafe { core::arch::asm!("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{}];", in(reg32) address) }
}

cuda_device_macros::instructions! {
    //! Needs sm_90.
    //!
    //! # Safety
    //! A fence orders only this thread's accesses. Other threads also need a barrier.

    /// Orders this thread's ordinary accesses to shared memory before later TMA copies and `wgmma` instructions.
    pub unsafe fn fence_proxy_async_shared_cta() = "fence.proxy.async.shared::cta";
    /// Publishes this thread's `mbarrier_init` calls to the cluster, at its next cluster barrier.
    pub unsafe fn fence_mbarrier_init_release_cluster() = "fence.mbarrier_init.release.cluster";
    /// Releases ordinary accesses to this block's shared memory to the cluster's asynchronous operations.
    pub unsafe fn fence_proxy_async_generic_release_shared_cta_cluster()
        = "fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster";
    /// Acquires, for later asynchronous operations, the ordinary accesses to shared memory that the cluster released.
    pub unsafe fn fence_proxy_async_generic_acquire_shared_cluster_cluster()
        = "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster";
}

cuda_device_macros::instructions! {
    //!
    //! # Safety
    //! `barrier_id` must be below 16, and `sync_threads` uses 0. Every participant must give the same `thread_count`,
    //! which is a multiple of 32.

    /// Arrives at a named barrier, and waits until `thread_count` threads have arrived.
    #[each(ALIGNED = "- aligned")]
    pub unsafe fn barrier_cta_sync_ALIGNED(barrier_id: u32, thread_count: u32)
        = "barrier.sync.ALIGNED $barrier_id, $thread_count";
    /// Arrives at a named barrier of `thread_count` threads, without waiting.
    #[each(ALIGNED = "- aligned")]
    pub unsafe fn barrier_cta_arrive_ALIGNED(barrier_id: u32, thread_count: u32)
        = "barrier.arrive.ALIGNED $barrier_id, $thread_count";
}

cuda_device_macros::instructions! {
    /// Suspends this thread for between 0 and twice `ns` nanoseconds.
    ///
    /// # Safety
    /// Sleeping orders nothing, so it cannot replace a barrier.
    pub unsafe fn nanosleep(ns: u32) = "nanosleep.u32 $ns";
}
