//! Clusters: groups of blocks that run together and reach each other's shared memory. They need sm_90.
//!
//! `#[cluster_launch(x, y, z)]` gives a kernel its clusters. Without it, each block is a cluster of one.
#![allow(non_snake_case)]

use cuda_device_macros::instructions;

instructions! {
    //! Needs sm_90.
    #![options(pure, nomem)]

    /// Returns this block's rank in its cluster, counting along x first.
    pub fn block_rank() -> u32 = "mov.u32 $result, %cluster_ctarank";
    /// Returns the number of blocks in a cluster.
    pub fn cluster_size() -> u32 = "mov.u32 $result, %cluster_nctarank";
    /// Returns this block's position in its cluster, along x.
    pub fn cluster_ctaidX() -> u32 = "mov.u32 $result, %cluster_ctaid.x";
    /// Returns this block's position in its cluster, along y.
    pub fn cluster_ctaidY() -> u32 = "mov.u32 $result, %cluster_ctaid.y";
    /// Returns this block's position in its cluster, along z.
    pub fn cluster_ctaidZ() -> u32 = "mov.u32 $result, %cluster_ctaid.z";
    /// Returns the number of blocks in a cluster, along x.
    pub fn cluster_nctaidX() -> u32 = "mov.u32 $result, %cluster_nctaid.x";
    /// Returns the number of blocks in a cluster, along y.
    pub fn cluster_nctaidY() -> u32 = "mov.u32 $result, %cluster_nctaid.y";
    /// Returns the number of blocks in a cluster, along z.
    pub fn cluster_nctaidZ() -> u32 = "mov.u32 $result, %cluster_nctaid.z";

    #[each(AXIS = "x y z")]
    fn cluster_position_AXIS() -> u32 = "mov.u32 $result, %clusterid.AXIS";
    #[each(AXIS = "x y z")]
    fn clusters_along_AXIS() -> u32 = "mov.u32 $result, %nclusterid.AXIS";
    fn mapa(pointer: u64, rank: u32) -> u64 = "mapa.u64 $result, $pointer, $rank";
}

/// Returns this cluster's index in the grid, counting along x first.
#[inline(always)]
pub fn cluster_idx() -> u32 {
    (cluster_position_z() * clusters_along_y() + cluster_position_y()) * clusters_along_x() + cluster_position_x()
}

/// Returns the number of clusters in the grid.
#[inline(always)]
pub fn num_clusters() -> u32 {
    clusters_along_x() * clusters_along_y() * clusters_along_z()
}

instructions! {
    //! Needs sm_90.
    //!
    //! # Safety
    //! Every thread of the cluster must arrive once and then wait once, before it arrives again.

    /// Arrives at the cluster's barrier, without waiting.
    #[each(RELAXED = "- relaxed", ALIGNED = "- aligned")]
    pub unsafe fn barrier_cluster_arrive_RELAXED_ALIGNED() = "barrier.cluster.arrive.RELAXED.ALIGNED";
    /// Waits until every thread of the cluster has arrived, and acquires the writes that they released.
    #[each(ALIGNED = "- aligned")]
    pub unsafe fn barrier_cluster_wait_ALIGNED() = "barrier.cluster.wait.ALIGNED";
}

/// Waits until every thread of the cluster has reached this barrier, and makes their writes visible.
#[inline(always)]
pub fn cluster_sync() {
    unsafe { barrier_cluster_arrive_aligned() };
    unsafe { barrier_cluster_wait_aligned() };
}

/// Returns a pointer to the same place in the shared memory of the block with `target_rank`.
///
/// # Safety
/// `local_ptr` must point into shared memory. The other block must be running whenever the result is used.
#[inline(always)]
pub unsafe fn map_shared_rank<T>(local_ptr: *const T, target_rank: u32) -> *const T {
    mapa(local_ptr as u64, target_rank) as _
}

/// Does what `map_shared_rank` does, for writing.
///
/// # Safety
/// `local_ptr` must point into shared memory. The other block must be running whenever the result is used.
#[inline(always)]
pub unsafe fn map_shared_rank_mut<T>(local_ptr: *mut T, target_rank: u32) -> *mut T {
    mapa(local_ptr as u64, target_rank) as _
}

/// Reads from the same place in the shared memory of the block with `target_rank`.
///
/// # Safety
/// `local_ptr` must point into shared memory. The other block must be running, and a barrier must follow its write.
#[inline(always)]
pub unsafe fn dsmem_read_u32(local_ptr: *const u32, target_rank: u32) -> u32 {
    unsafe { *map_shared_rank(local_ptr, target_rank) }
}
