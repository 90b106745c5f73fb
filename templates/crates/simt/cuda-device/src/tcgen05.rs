//! `stmatrix`, which cuda-oxide keeps in this module although Hopper has it too.
//!
//! The rest of cuda-oxide's module is for Blackwell's tensor cores, and only cuda-oxide has it.

// Early versions of cuda-oxide have these here.
pub use crate::convert::{
    cvt_bf16x2_f32 as cvt_f32x2_bf16x2, f32_pair_to_packed_bf16, f32_to_bf16, f32_to_bf16_rne, pack_bf16_pair,
    pack_f16_pair,
};

cuda_device_macros::instructions! {
    //! Needs sm_90.
    //!
    //! Lanes `8 * i` to `8 * i + 7` give the addresses of the rows of matrix `i`. Register `i` of lane `l` holds that
    //! matrix's columns `l % 4 * 2` and the next, in row `l / 4`.
    //!
    //! # Safety
    //! Each row must be 16 bytes of shared memory, aligned to 16.
    #![each(TRANS = "- trans")]

    /// Stores two 8×8 matrices of 16-bit elements from a warp's registers.
    pub unsafe fn stmatrix_m8n8_x2_TRANS(#[shared] smem_ptr: *mut u8, r0: u32, r1: u32)
        = "stmatrix.sync.aligned.m8n8.x2.TRANS.shared.b16 [$smem_ptr], {$r}";
    /// Stores four 8×8 matrices of 16-bit elements from a warp's registers.
    pub unsafe fn stmatrix_m8n8_x4_TRANS(#[shared] smem_ptr: *mut u8, r0: u32, r1: u32, r2: u32, r3: u32)
        = "stmatrix.sync.aligned.m8n8.x4.TRANS.shared.b16 [$smem_ptr], {$r}";
}
