//! Matrix multiplication by one warp on the tensor cores (`mma.sync`), and the loads that feed it.
//!
//! A matrix is spread over the registers of the warp's 32 lanes, and each lane's part is a fragment. `mma_frag` says
//! which lane holds which element.

use cuda_device_macros::instructions;

mod dense;
mod sparse;

pub use dense::*;
pub use sparse::*;

instructions! {
    //!
    //! Lanes `8 * i` to `8 * i + 7` give the addresses of the rows of matrix `i`. Register `i` of lane `l` gets that
    //! matrix's columns `l % 4 * 2` and the next, in row `l / 4`.
    //!
    //! # Safety
    //! Each row must be 16 bytes of shared memory, aligned to 16.
    #![each(TRANS = "- trans")]
    #![options(readonly)]

    /// Loads one 8×8 matrix of 16-bit elements into a warp's registers.
    pub unsafe fn ldmatrix_x1_TRANS(#[shared] smem_ptr: *const u32) -> u32
        = "ldmatrix.sync.aligned.m8n8.x1.TRANS.shared.b16 {$result}, [$smem_ptr]";
    /// Loads two 8×8 matrices of 16-bit elements into a warp's registers.
    pub unsafe fn ldmatrix_x2_TRANS(#[shared] smem_ptr: *const u32) -> [u32; 2]
        = "ldmatrix.sync.aligned.m8n8.x2.TRANS.shared.b16 $result, [$smem_ptr]";
    /// Loads four 8×8 matrices of 16-bit elements into a warp's registers.
    pub unsafe fn ldmatrix_x4_TRANS(#[shared] smem_ptr: *const u32) -> [u32; 4]
        = "ldmatrix.sync.aligned.m8n8.x4.TRANS.shared.b16 $result, [$smem_ptr]";
}

instructions! {
    //!
    //! # Safety
    //! All 32 lanes must be running.
    #![options(nomem)]

    /// Rearranges an 8×8 matrix of 16-bit elements, which has the layout that `ldmatrix_x1` gives.
    pub unsafe fn movmatrix_trans_b16(value: u32) -> u32 = "movmatrix.sync.aligned.m8n8.trans.b16 $result, $value";
}
