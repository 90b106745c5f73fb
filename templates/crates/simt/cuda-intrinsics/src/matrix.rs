//! A warp's matrix loads, stores and multiplications.

pub use cuda_device::tcgen05::{
    stmatrix_m8n8_x2 as stmatrix_m8n8_x2_b16, stmatrix_m8n8_x2_trans as stmatrix_m8n8_x2_trans_b16,
    stmatrix_m8n8_x4 as stmatrix_m8n8_x4_b16, stmatrix_m8n8_x4_trans as stmatrix_m8n8_x4_trans_b16,
};
pub use cuda_device::wmma::{
    ldmatrix_x1 as ldmatrix_m8n8_x1_b16, ldmatrix_x1_trans as ldmatrix_m8n8_x1_trans_b16,
    ldmatrix_x2 as ldmatrix_m8n8_x2_b16, ldmatrix_x2_trans as ldmatrix_m8n8_x2_trans_b16,
    ldmatrix_x4 as ldmatrix_m8n8_x4_b16, ldmatrix_x4_trans as ldmatrix_m8n8_x4_trans_b16, *,
};
