// `cuda_intrinsics` includes this file too, with its own meaning of `Barrier`.

cuda_device_macros::instructions! {
    //! Needs sm_80.
    //!
    //! # Safety
    //! Both pointers must be aligned to the size of the copy. Until the copy has been waited for, no thread may touch
    //! the destination or write the source.

    /// Starts to copy BYTES bytes from global to shared memory, through the L1 cache.
    #[each(BYTES = "4 8 16")]
    pub unsafe fn cp_async_ca_BYTES(#[shared] shared_dst: *mut u32, #[global] global_src: *const u32)
        = "cp.async.ca.shared.global [$shared_dst], [$global_src], BYTES";
    /// Starts to copy 16 bytes from global to shared memory, past the L1 cache.
    pub unsafe fn cp_async_cg_16(#[shared] shared_dst: *mut u32, #[global] global_src: *const u32)
        = "cp.async.cg.shared.global [$shared_dst], [$global_src], 16";
    /// Starts to fill BYTES bytes of shared memory with `src_size` bytes of global memory, and then zeros.
    #[each(BYTES = "4 8 16")]
    pub unsafe fn cp_async_ca_zfill_BYTES(#[shared] shared_dst: *mut u32, #[global] global_src: *const u8, src_size: u32)
        = "cp.async.ca.shared.global [$shared_dst], [$global_src], BYTES, $src_size";
    /// Starts to fill 16 bytes of shared memory with `src_size` bytes of global memory, and then zeros. It bypasses L1.
    pub unsafe fn cp_async_cg_zfill_16(#[shared] shared_dst: *mut u32, #[global] global_src: *const u8, src_size: u32)
        = "cp.async.cg.shared.global [$shared_dst], [$global_src], 16, $src_size";
}

cuda_device_macros::instructions! {
    //! Needs sm_80.
    //!
    //! # Safety
    //! The call covers only this thread's copies. A `barrier` must be initialised, and in shared memory.

    /// Makes a group of the copies that this thread has started since its last commit.
    pub unsafe fn cp_async_commit_group() = "cp.async.commit_group";
    /// Waits until only the newest `max_pending` of this thread's committed groups may be unfinished.
    pub unsafe fn cp_async_wait_group(#[immediate(0..=31)] max_pending: u32) = "cp.async.wait_group $max_pending";
    /// Waits for every copy that this thread has started, committed or not.
    pub unsafe fn cp_async_wait_all() = "cp.async.wait_all";
    /// Arrives at the barrier once the copies that this thread has started have finished.
    #[each(NOINC = "- noinc")]
    pub unsafe fn cp_async_mbarrier_arrive_NOINC(barrier: *mut Barrier) = "cp.async.mbarrier.arrive.NOINC.b64 [$barrier]";
    /// Arrives at the barrier once the copies that this thread has started have finished.
    #[each(NOINC = "- noinc")]
    pub unsafe fn cp_async_mbarrier_arrive_NOINC_shared(#[shared] barrier: *mut Barrier)
        = "cp.async.mbarrier.arrive.NOINC.shared.b64 [$barrier]";
}
