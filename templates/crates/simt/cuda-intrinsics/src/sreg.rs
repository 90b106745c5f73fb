//! The special registers that give a thread's position in its launch.

pub use cuda_device::cluster::{
    block_rank as cluster_block_rank, cluster_ctaidX as cluster_block_idx_x, cluster_ctaidY as cluster_block_idx_y,
    cluster_ctaidZ as cluster_block_idx_z, cluster_nctaidX as cluster_dim_x, cluster_nctaidY as cluster_dim_y,
    cluster_nctaidZ as cluster_dim_z, cluster_size as cluster_block_count,
};
pub use cuda_device::thread::{
    blockDim_x as block_dim_x, blockDim_y as block_dim_y, blockDim_z as block_dim_z, blockIdx_x as block_idx_x,
    blockIdx_y as block_idx_y, blockIdx_z as block_idx_z, gridDim_x as grid_dim_x, gridDim_y as grid_dim_y,
    gridDim_z as grid_dim_z, threadIdx_x as thread_idx_x, threadIdx_y as thread_idx_y, threadIdx_z as thread_idx_z,
};
pub use cuda_device::warp::{lane_id, lanemask_eq, lanemask_ge, lanemask_gt, lanemask_le, lanemask_lt};

crate::instructions! {
    //! Needs sm_90.
    #![options(pure, nomem)]
    #![each(AXIS = "x y z")]

    /// Returns this cluster's position in the grid, along AXIS.
    pub fn cluster_idx_AXIS() -> u32 = "mov.u32 $result, %clusterid.AXIS";
    /// Returns the number of clusters in the grid, along AXIS.
    pub fn cluster_grid_dim_AXIS() -> u32 = "mov.u32 $result, %nclusterid.AXIS";
}
