//! Matrix multiplication by a warpgroup of 128 threads, from shared memory into registers. It needs sm_90a.
//!
//! The order is `wgmma_fence`, the multiplications, `wgmma_commit_group` and `wgmma_wait_group`. Until that wait, only
//! another multiplication may touch the accumulator.

use crate::addresses;
use cuda_device_macros::instructions;

/// One thread's 32 elements of a 64×64 accumulator.
pub type Acc64x64 = [[f32; 8]; 4];

/// One thread's 64 elements of a 64×128 accumulator.
pub type Acc64x128 = [[f32; 8]; 8];

/// Returns a 64×64 accumulator of zeros.
#[inline(always)]
pub const fn zero_accumulator() -> Acc64x64 {
    [[0.0; 8]; 4]
}

// The codes of the swizzle modes in a matrix descriptor.
const NO_SWIZZLE: u64 = 0;
const SWIZZLE_128_BYTES: u64 = 1;
const SWIZZLE_32_BYTES: u64 = 3;

#[inline(always)]
fn descriptor(start: *const u8, leading_offset: u32, stride_offset: u32, swizzle: u64) -> u64 {
    let field = |bytes: u32| u64::from((bytes & 0x3ffff) >> 4);
    field(addresses::shared(start)) | field(leading_offset) << 16 | field(stride_offset) << 32 | swizzle << 62
}

/// Returns the descriptor of a matrix with the 32-byte swizzle, whose leading and stride offsets are both 128 bytes.
///
/// # Safety
/// `ptr` must point into this block's shared memory.
#[inline(always)]
pub unsafe fn make_smem_desc(ptr: *const u8) -> u64 {
    descriptor(ptr, 128, 128, SWIZZLE_32_BYTES)
}

/// Returns the descriptor of a matrix with these leading and stride offsets in bytes, and the 128-byte swizzle or none.
///
/// # Safety
/// `ptr` must point into this block's shared memory.
#[inline(always)]
pub unsafe fn make_smem_desc_custom(ptr: *const u8, leading_dim: u32, stride: u32, swizzle_128b: bool) -> u64 {
    descriptor(ptr, leading_dim, stride, if swizzle_128b { SWIZZLE_128_BYTES } else { NO_SWIZZLE })
}

instructions! {
    //! Needs sm_90a.

    /// Orders this thread's accesses to an accumulator before the multiplications that follow.
    pub fn wgmma_fence() = "wgmma.fence.sync.aligned";
    /// Makes a group of the multiplications that the warpgroup has started since its last commit.
    pub fn wgmma_commit_group() = "wgmma.commit_group.sync.aligned";
    /// Waits until only the newest `N` committed groups may be unfinished.
    pub fn wgmma_wait_group<const N: u32>() = "wgmma.wait_group.sync.aligned $N";
}

instructions! {
    //! Needs sm_90a.
    //!
    //! Both matrices have K as their contiguous axis. Element `i` of thread `t`'s flattened accumulator is in row
    //! `t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8` and column `i / 4 * 8 + t % 4 * 2 + i % 2`.
    //!
    //! # Safety
    //! All four warps must make the call, with the same descriptors. Leave `acc` and both matrices alone until the wait.

    /// Starts `acc += A * B`, for a 64×16 A and a 16×64 B of `TYPE`.
    #[each(TYPE = "f16 bf16")]
    pub unsafe fn wgmma_mma_m64n64k16_f32_TYPE(acc: &mut [[f32; 8]; 4], desc_a: u64, desc_b: u64)
        = "wgmma.mma_async.sync.aligned.m64n64k16.f32.TYPE.TYPE $acc, $desc_a, $desc_b, 1, 1, 1, 0, 0";
    /// Starts `acc += A * B`, for a 64×16 A and a 16×128 B of `bf16`.
    pub unsafe fn wgmma_mma_m64n128k16_f32_bf16(acc: &mut [[f32; 8]; 8], desc_a: u64, desc_b: u64)
        = "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 $acc, $desc_a, $desc_b, 1, 1, 1, 0, 0";
    /// Starts `acc += A * B`, for a 64×8 A and an 8×64 B of `tf32`.
    pub unsafe fn wgmma_mma_m64n64k8_f32_tf32(acc: &mut [[f32; 8]; 4], desc_a: u64, desc_b: u64)
        = "wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32 $acc, $desc_a, $desc_b, 1, 1, 1";
}
