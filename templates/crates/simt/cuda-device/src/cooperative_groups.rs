//! Groups of threads as values, from part of a warp to the whole grid, and reductions and scans over them.

use crate::thread::*;
use crate::{cluster, grid};

mod lanes;
pub mod ops;
mod reductions;

pub use lanes::*;
pub use reductions::*;

/// Threads that can wait for each other.
pub trait ThreadGroup: Copy {
    /// Returns the number of threads in the group.
    fn size(&self) -> u32;
    /// Returns this thread's position in the group, from 0.
    fn thread_rank(&self) -> u32;
    /// Waits until every thread of the group has reached this barrier, and makes their writes visible.
    fn sync(&self);
}

/// The threads of a block, ranked along x first.
#[derive(Clone, Copy, Debug)]
pub struct ThreadBlock(());

/// Returns this thread's block.
#[inline(always)]
pub fn this_thread_block() -> ThreadBlock {
    ThreadBlock(())
}

impl ThreadGroup for ThreadBlock {
    #[inline(always)]
    fn size(&self) -> u32 {
        blockDim_x() * blockDim_y() * blockDim_z()
    }

    #[inline(always)]
    fn thread_rank(&self) -> u32 {
        threadIdx_x() + blockDim_x() * (threadIdx_y() + blockDim_y() * threadIdx_z())
    }

    #[inline(always)]
    fn sync(&self) {
        sync_threads()
    }
}

macro_rules! groups_of_blocks {
    ($(#[$doc:meta] $name:ident $this:ident { count: $count:expr, rank: $rank:expr, sync: $sync:path })*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug)]
        pub struct $name(());

        #[doc = concat!("Returns this thread's `", stringify!($name), "`.")]
        #[inline(always)]
        pub fn $this() -> $name {
            $name(())
        }

        impl $name {
            /// Returns the number of blocks in the group.
            #[inline(always)]
            pub fn num_blocks(&self) -> u32 {
                $count
            }

            /// Returns this block's position in the group, counting along x first.
            #[inline(always)]
            pub fn block_rank(&self) -> u32 {
                $rank
            }
        }

        impl ThreadGroup for $name {
            #[inline(always)]
            fn size(&self) -> u32 {
                self.num_blocks() * this_thread_block().size()
            }

            #[inline(always)]
            fn thread_rank(&self) -> u32 {
                self.block_rank() * this_thread_block().size() + this_thread_block().thread_rank()
            }

            #[inline(always)]
            fn sync(&self) {
                $sync()
            }
        }
    )*};
}

groups_of_blocks! {
    /// The threads of a cluster. Needs sm_90.
    Cluster this_cluster { count: cluster::cluster_size(), rank: cluster::block_rank(), sync: cluster::cluster_sync }
    /// The threads of a launch. Their `sync` needs `#[cooperative_launch]`.
    Grid this_grid {
        count: gridDim_x() * gridDim_y() * gridDim_z(),
        rank: blockIdx_x() + gridDim_x() * (blockIdx_y() + gridDim_y() * blockIdx_z()),
        sync: grid::sync
    }
}
