// `cuda_intrinsics` includes this file too, with its own meanings of `Barrier` and `TmaDescriptor`.

macro_rules! tensor_copies {
    ($($rank:literal $modes:literal: $($coord:ident)*;)*) => {$(
        cuda_device_macros::instructions! {
            //! Needs sm_90.
            //!
            //! # Safety
            //! The descriptor must have this rank. Shared memory must hold the whole box, be aligned to 128 bytes, and
            //! be left alone until the copy has been waited for.
            #![each(RANK = $rank)]

            /// Starts to copy the box at these coordinates to shared memory. Elements outside the tensor become zero.
            /// The copy then credits `barrier` with the size of the whole box.
            pub unsafe fn cp_async_bulk_tensor_RANK_g2s(
                #[cluster] dst: *mut u8, tensor_map: *const TmaDescriptor, $($coord: i32,)* #[cluster] barrier: *mut Barrier
            ) = "cp.async.bulk.tensor.RANK.shared::cluster.global.tile.mbarrier::complete_tx::bytes \
                 [$dst], [$tensor_map, {$coord}], [$barrier]";
            /// Starts to copy shared memory to the box at these coordinates. Elements outside the tensor are skipped.
            pub unsafe fn cp_async_bulk_tensor_RANK_s2g(
                #[shared] src: *const u8, tensor_map: *const TmaDescriptor, $($coord: i32),*
            ) = "cp.async.bulk.tensor.RANK.global.shared::cta.tile.bulk_group [$tensor_map, {$coord}], [$src]";
            /// Starts to combine shared memory into the box at these coordinates, with an atomic `OP` on each element.
            #[each(OP = "add min max inc dec and or xor", MODE = $modes)]
            pub unsafe fn cp_async_bulk_tensor_reduce_OP_MODE_RANK(
                #[shared] src: *const u8, tensor_map: *const TmaDescriptor, $($coord: i32),*
            ) = "cp.reduce.async.bulk.tensor.RANK.global.shared::cta.OP.MODE.bulk_group [$tensor_map, {$coord}], [$src]";
        }

        cuda_device_macros::instructions! {
            //! Needs sm_90.
            //!
            //! # Safety
            //! The descriptor must be valid, and have this rank.
            #![each(RANK = $rank)]

            /// Starts to bring the box at these coordinates into the L2 cache.
            pub unsafe fn cp_async_bulk_prefetch_tensor_RANK_l2(tensor_map: *const TmaDescriptor, $($coord: i32),*)
                = "cp.async.bulk.prefetch.tensor.RANK.L2.global.tile [$tensor_map, {$coord}]";
            /// Starts to bring the box at these coordinates into the L2 cache.
            pub unsafe fn cp_async_bulk_prefetch_tensor_RANK_l2_cache_hint(
                tensor_map: *const TmaDescriptor, $($coord: i32,)* cache_hint: u64
            ) = "cp.async.bulk.prefetch.tensor.RANK.L2.global.tile.L2::cache_hint [$tensor_map, {$coord}], $cache_hint";
        }
    )*};
}

tensor_copies! {
    "1d" "tile": coord0;
    "2d" "tile": coord0 coord1;
    "3d" "tile im2col=im2col_no_offs": coord0 coord1 coord2;
    "4d" "tile im2col=im2col_no_offs": coord0 coord1 coord2 coord3;
    "5d" "tile im2col=im2col_no_offs": coord0 coord1 coord2 coord3 coord4;
}

cuda_device_macros::instructions! {
    //! Needs sm_90.

    /// Makes a group of the stores and reductions that this thread has started since its last commit.
    pub fn cp_async_bulk_commit_group() = "cp.async.bulk.commit_group";
    /// Waits until only the newest `n` of this thread's committed groups may be unfinished.
    pub fn cp_async_bulk_wait_group(#[immediate(0..=31)] n: u32) = "cp.async.bulk.wait_group $n";
    /// Waits until only the newest `n` of this thread's committed groups may still be reading shared memory.
    pub fn cp_async_bulk_wait_group_read(#[immediate(0..=31)] n: u32) = "cp.async.bulk.wait_group.read $n";
    /// Releases this thread's changes to descriptors, at `SCOPE` scope.
    #[each(SCOPE = "cta cluster gpu system=sys")]
    pub fn fence_proxy_tensormap_generic_release_SCOPE() = "fence.proxy.tensormap::generic.release.SCOPE";
}

cuda_device_macros::instructions! {
    //! Needs sm_90.
    //!
    //! # Safety
    //! The descriptor must be valid. Each block that a copy writes to must be running, with its barrier initialised.

    /// Does what `cp_async_bulk_tensor_2d_g2s` does, in each block of the cluster whose rank has a bit in `cta_mask`.
    /// The data and the barrier are at the same offsets in each of those blocks.
    pub unsafe fn cp_async_bulk_tensor_2d_g2s_multicast(
        #[cluster] dst: *mut u8, tensor_map: *const TmaDescriptor, coord0: i32, coord1: i32,
        #[cluster] barrier: *mut Barrier, cta_mask: u16
    ) = "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.multicast::cluster \
         [$dst], [$tensor_map, {$coord}], [$barrier], $cta_mask";
    /// Starts to bring a descriptor into its cache, so that the first copy starts sooner.
    pub unsafe fn prefetch_tma_descriptor(tensor_map: *const TmaDescriptor) = "prefetch.tensormap [$tensor_map]";
    /// Acquires the changes to a descriptor that were released at `SCOPE` scope.
    #[each(SCOPE = "cta cluster gpu system=sys")]
    pub unsafe fn fence_proxy_tensormap_generic_acquire_SCOPE(tensor_map: *const TmaDescriptor)
        = "fence.proxy.tensormap::generic.acquire.SCOPE [$tensor_map], 128";
}

cuda_device_macros::instructions! {
    //! Needs sm_90a.
    //!
    //! # Safety
    //! The descriptor must be in global memory, and stay valid. Release and acquire it before a copy uses it.

    /// Sets the address of a descriptor's tensor.
    pub unsafe fn tensormap_replace_global_address(#[global] tensor_map: *mut TmaDescriptor, new_address: *const u8)
        = "tensormap.replace.tile.global_address.global.b1024.b64 [$tensor_map], $new_address";
    /// Sets a descriptor's rank to `new_value + 1`.
    pub unsafe fn tensormap_replace_rank(#[global] tensor_map: *mut TmaDescriptor, new_value: u32)
        = "tensormap.replace.tile.rank.global.b1024.b32 [$tensor_map], $new_value";
    /// Sets a descriptor's `FIELD` along the axis `ordinal`.
    #[each(FIELD = "box_dim global_dim element_stride")]
    pub unsafe fn tensormap_replace_FIELD(
        #[global] tensor_map: *mut TmaDescriptor, #[immediate(0..=4)] ordinal: u32, new_value: u32
    ) = "tensormap.replace.tile.FIELD.global.b1024.b32 [$tensor_map], $ordinal, $new_value";
    /// Sets the bytes between neighbours along the axis `ordinal + 1` of a descriptor's tensor.
    pub unsafe fn tensormap_replace_global_stride(
        #[global] tensor_map: *mut TmaDescriptor, #[immediate(0..=4)] ordinal: u32, new_value: u64
    ) = "tensormap.replace.tile.global_stride.global.b1024.b64 [$tensor_map], $ordinal, $new_value";
    /// Sets a descriptor's `FIELD` to one of the codes that the PTX ISA lists.
    #[each(FIELD = "element_type=elemtype interleave_layout swizzle_mode fill_mode")]
    pub unsafe fn tensormap_replace_FIELD(#[global] tensor_map: *mut TmaDescriptor, #[immediate(0..=15)] new_value: u32)
        = "tensormap.replace.tile.FIELD.global.b1024.b32 [$tensor_map], $new_value";
}
