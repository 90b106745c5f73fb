//! Calls that the macros leave in a kernel for rustkernel's LLVM passes to find and remove. None of them ever runs.

unsafe extern "C" {
    /// Gives an entry's launch bounds, block size and cluster size. Each is 0 if the kernel does not declare it.
    #[link_name = "__rustkernel_launch"]
    pub safe fn launch(
        most_threads: u32,
        fewest_blocks: u32,
        x: u32,
        y: u32,
        z: u32,
        cluster_x: u32,
        cluster_y: u32,
        cluster_z: u32,
    );

    /// Says that the entry's pointer for the kernel's parameter at `position` points at a value of this layout, which
    /// the launch passes whole. A size of 0 leaves the parameter as it is.
    #[link_name = "__rustkernel_by_value"]
    pub safe fn by_value(position: usize, size: usize, align: usize);

    /// Says that the kernel's parameter at `position` is a slice with elements of this size, unless the size is 0.
    #[link_name = "__rustkernel_slice"]
    pub safe fn slice(position: usize, element_size: usize);

    /// Gives the unroll factor of the enclosing loop. A factor of 0 unrolls the loop fully.
    #[link_name = "__rustkernel_unroll"]
    pub safe fn unroll(factor: u32);

    /// Keeps an instance of a generic entry in the module.
    #[link_name = "__rustkernel_instance"]
    pub safe fn instance(entry: *const ());
}

/// Checks the argument of `#[unroll(…)]`, at compile time.
#[inline(always)]
pub const fn factor(factor: u32) -> u32 {
    assert!(2 <= factor && factor <= 1024, "an unroll factor must be from 2 to 1024");
    factor
}
