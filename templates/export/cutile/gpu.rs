//! What the launches need besides cuTile-rs itself.

use crate::sample::{Outcome, float};
use cutile::half::{bf16, f16};
use cutile::prelude::*;

float!(f16, 4e-3, f16::from_f32, f16::to_f64);
float!(bf16, 3e-2, bf16::from_f32, bf16::to_f64);

pub fn tensor<T: DType>(numbers: Vec<T>, shape: &[usize]) -> Outcome<Tensor<T>> {
    Ok(api::copy_host_vec_to_device(&Arc::new(numbers)).reshape(shape).sync()?)
}
