//! The shapes and types of `mma.sync`. A name gives the shape, the accumulator's type, and then the inputs' types.

cuda_device_macros::instructions! {
    //! Needs sm_80.
    //!
    //! # Safety
    //! All 32 lanes must be running.
    #![options(nomem)]

    /// Returns this lane's fragment of `A * B + C`, for a 16×16 A and a 16×8 B of `TYPE`.
    #[each(TYPE = "f16 bf16")]
    pub unsafe fn mma_m16n8k16_f32_TYPE(c: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4]
        = "mma.sync.aligned.m16n8k16.row.col.f32.TYPE.TYPE.f32 $result, $a, $b, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×8 A and an 8×8 B of `TYPE`.
    #[each(TYPE = "f16 bf16")]
    pub unsafe fn mma_m16n8k8_f32_TYPE(c: [f32; 4], a: [u32; 2], b: u32) -> [f32; 4]
        = "mma.sync.aligned.m16n8k8.row.col.f32.TYPE.TYPE.f32 $result, $a, {$b}, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×16 A and a 16×8 B. All the matrices are of `f16`.
    pub unsafe fn mma_m16n8k16_f16_f16(c: [u32; 2], a: [u32; 4], b: [u32; 2]) -> [u32; 2]
        = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 $result, $a, $b, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×8 A and an 8×8 B. All the matrices are of `f16`.
    pub unsafe fn mma_m16n8k8_f16_f16(c: [u32; 2], a: [u32; 2], b: u32) -> [u32; 2]
        = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 $result, $a, {$b}, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×8 A and an 8×8 B of `tf32`.
    pub unsafe fn mma_m16n8k8_f32_tf32(c: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4]
        = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 $result, $a, $b, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×4 A and a 4×8 B of `tf32`.
    pub unsafe fn mma_m16n8k4_f32_tf32(c: [f32; 4], a: [u32; 2], b: u32) -> [f32; 4]
        = "mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 $result, $a, {$b}, $c";
    /// Returns this lane's fragment of `A * B + C`, for an 8×4 A and a 4×8 B of `f64`.
    pub unsafe fn mma_m8n8k4_f64(acc: [f64; 2], a: f64, b: f64) -> [f64; 2]
        = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 $result, {$a}, {$b}, $acc";
}

cuda_device_macros::instructions! {
    //! Needs sm_89.
    //!
    //! # Safety
    //! All 32 lanes must be running.
    #![options(nomem)]
    #![each(LEFT = "e4m3 e5m2", RIGHT = "e4m3 e5m2")]

    /// Returns this lane's fragment of `A * B + C`, for a 16×32 A of `LEFT` and a 32×8 B of `RIGHT`.
    pub unsafe fn mma_m16n8k32_fp8_f32_LEFT_RIGHT(c: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4]
        = "mma.sync.aligned.m16n8k32.row.col.f32.LEFT.RIGHT.f32 $result, $a, $b, $c";
    /// Returns this lane's fragment of `A * B + C` in `f16`, for a 16×32 A of `LEFT` and a 32×8 B of `RIGHT`.
    pub unsafe fn mma_m16n8k32_fp8_f16_LEFT_RIGHT(c: [u32; 2], a: [u32; 4], b: [u32; 2]) -> [u32; 2]
        = "mma.sync.aligned.m16n8k32.row.col.f16.LEFT.RIGHT.f16 $result, $a, $b, $c";
    /// Returns this lane's fragment of `A * B + C`, for a 16×16 A of `LEFT` and a 16×8 B of `RIGHT`.
    pub unsafe fn mma_m16n8k16_fp8_f32_LEFT_RIGHT(c: [f32; 4], a: [u32; 2], b: u32) -> [f32; 4]
        = "mma.sync.aligned.m16n8k16.row.col.f32.LEFT.RIGHT.f32 $result, $a, {$b}, $c";
    /// Returns this lane's fragment of `A * B + C` in `f16`, for a 16×16 A of `LEFT` and a 16×8 B of `RIGHT`.
    pub unsafe fn mma_m16n8k16_fp8_f16_LEFT_RIGHT(c: [u32; 2], a: [u32; 2], b: u32) -> [u32; 2]
        = "mma.sync.aligned.m16n8k16.row.col.f16.LEFT.RIGHT.f16 $result, $a, {$b}, $c";
}

/// Each row gives the inputs' types, the three shapes from the smallest to the largest, and the choices of two modifiers.
macro_rules! integer_shapes {
    ($($types:literal: $small:literal $medium:literal $large:literal, $saturation:literal $counts:literal;)*) => {$(
        cuda_device_macros::instructions! {
            //! Needs sm_80, except that sm_75 has most of the `m8n8` shapes.
            //!
            //! # Safety
            //! All 32 lanes must be running.
            #![options(nomem)]
            #![each(TYPES = $types, SAT = $saturation, POPC = $counts)]

            /// Returns this lane's fragment of `A * B + C`, in the shape `SHAPE`. A and B have the types `TYPES`.
            #[each(SHAPE = $small)]
            pub unsafe fn mma_SHAPE_s32_TYPES_SAT_POPC(c: [i32; 2], a: u32, b: u32) -> [i32; 2]
                = "mma.sync.aligned.SHAPE.row.col.SAT.s32.TYPES.s32.POPC $result, {$a}, {$b}, $c";
            /// Returns this lane's fragment of `A * B + C`, in the shape `SHAPE`. A and B have the types `TYPES`.
            #[each(SHAPE = $medium)]
            pub unsafe fn mma_SHAPE_s32_TYPES_SAT_POPC(c: [i32; 4], a: [u32; 2], b: u32) -> [i32; 4]
                = "mma.sync.aligned.SHAPE.row.col.SAT.s32.TYPES.s32.POPC $result, $a, {$b}, $c";
            /// Returns this lane's fragment of `A * B + C`, in the shape `SHAPE`. A and B have the types `TYPES`.
            #[each(SHAPE = $large)]
            pub unsafe fn mma_SHAPE_s32_TYPES_SAT_POPC(c: [i32; 4], a: [u32; 4], b: [u32; 2]) -> [i32; 4]
                = "mma.sync.aligned.SHAPE.row.col.SAT.s32.TYPES.s32.POPC $result, $a, $b, $c";
        }
    )*};
}

integer_shapes! {
    "s8=s8.s8 s8.u8 u8=u8.u8 u8.s8": "m8n8k16" "m16n8k16" "m16n8k32", "- satfinite" "-";
    "s4=s4.s4 s4.u4 u4=u4.u4 u4.s4": "m8n8k32" "m16n8k32" "m16n8k64", "- satfinite" "-";
    "b1=b1.b1": "m8n8k128" "m16n8k128" "m16n8k256", "-" "and.popc xor.popc";
}
