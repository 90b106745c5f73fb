//! The shapes and types of `mma.sp`, in which half of A's elements are zero and are not stored.

/// Each row gives the inputs' types, and then the smaller and the larger shape.
macro_rules! integer_shapes {
    ($($types:literal: $small:literal $large:literal;)*) => {$(
        cuda_device_macros::instructions! {
            //! Needs sm_80.
            //!
            //! `metadata` gives the positions of A's stored elements, and `selector` says which lanes supply it.
            //!
            //! # Safety
            //! All 32 lanes must be running, and the metadata must be valid.
            #![options(nomem)]
            #![each(SPARSE = "sp sp_ordered_metadata=sp::ordered_metadata", TYPES = $types, SAT = "- satfinite")]

            /// Returns this lane's fragment of `A * B + C`, for a sparse A. A and B have the types `TYPES`.
            #[each(SHAPE = $small)]
            pub unsafe fn mma_SPARSE_SHAPE_s32_TYPES_SAT(
                c: [i32; 4], a: [u32; 2], b: [u32; 2], metadata: u32, #[immediate(0..=1)] selector: u32
            ) -> [i32; 4]
                = "mma.SPARSE.sync.aligned.SHAPE.row.col.SAT.s32.TYPES.s32 $result, $a, $b, $c, $metadata, $selector";
            /// Returns this lane's fragment of `A * B + C`, for a sparse A. A and B have the types `TYPES`.
            #[each(SHAPE = $large)]
            pub unsafe fn mma_SPARSE_SHAPE_s32_TYPES_SAT(
                c: [i32; 4], a: [u32; 4], b: [u32; 4], metadata: u32, #[immediate(0..=0)] selector: u32
            ) -> [i32; 4]
                = "mma.SPARSE.sync.aligned.SHAPE.row.col.SAT.s32.TYPES.s32 $result, $a, $b, $c, $metadata, $selector";
        }
    )*};
}

integer_shapes! {
    "s8=s8.s8 s8.u8 u8=u8.u8 u8.s8": "m16n8k32" "m16n8k64";
    "s4=s4.s4 s4.u4 u4=u4.u4 u4.s4": "m16n8k64" "m16n8k128";
}

/// Each row gives the accumulator's type and registers, the inputs' types, the shape, the registers of A and of B,
/// and the last selector.
macro_rules! float_shapes {
    ($($sum:literal $c:tt, $types:literal, $shape:literal, $registers:tt, $last:tt;)*) => {$(
        cuda_device_macros::instructions! {
            //! Needs sm_80.
            //!
            //! `metadata` gives the positions of A's stored elements, and `selector` says which lanes supply it.
            //!
            //! # Safety
            //! All 32 lanes must be running, and the metadata must be valid.
            #![options(nomem)]
            #![each(SUM = $sum, TYPE = $types, SHAPE = $shape)]

            /// Returns this lane's fragment of `A * B + C`, for a sparse A. A and B are of `TYPE`.
            pub unsafe fn mma_sp_ordered_metadata_SHAPE_SUM_TYPE(
                c: $c, a: [u32; $registers], b: [u32; $registers], metadata: u32, #[immediate(0..=$last)] selector: u32
            ) -> $c = "mma.sp::ordered_metadata.sync.aligned.SHAPE.row.col.SUM.TYPE.TYPE.SUM \
                       $result, $a, $b, $c, $metadata, $selector";
        }
    )*};
}

float_shapes! {
    "f32" [f32; 4], "f16 bf16", "m16n8k16", 2, 3;
    "f32" [f32; 4], "f16 bf16", "m16n8k32", 4, 1;
    "f32" [f32; 4], "tf32", "m16n8k8", 2, 3;
    "f32" [f32; 4], "tf32", "m16n8k16", 4, 1;
    "f16" [u32; 2], "f16", "m16n8k16", 2, 3;
    "f16" [u32; 2], "f16", "m16n8k32", 4, 1;
}
