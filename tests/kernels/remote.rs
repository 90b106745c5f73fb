use cuda_device::{DisjointSlice, gpu_printf, kernel, thread};

/// It prints, and then takes time in proportion to `steps`.
#[kernel]
pub fn churn(steps: u64, out: &mut [u64]) {
    gpu_printf!("{} steps\n", steps);
    let mut value = out[0];
    for step in 0..steps {
        value = value.wrapping_mul(value) ^ step;
    }
    out[0] = value;
}

/// Its types do not show that the default grid covers the output.
#[kernel]
pub fn unchecked_copy(x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d().get();
    if i < out.len() {
        unsafe { *out.get_unchecked_mut(i) = x[i] };
    }
}
