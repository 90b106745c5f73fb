//! A whole program, as cuda-oxide's users write them.

use cuda_core::{CudaContext, DeviceBuffer, DeviceCopy, LaunchConfig};
use cuda_device::{DisjointSlice, kernel, thread};
use cuda_host::cuda_module;
use std::{fmt, time::Instant};

#[repr(C)]
#[derive(Clone, Copy, DeviceCopy)]
pub struct Gain(f32);

impl Gain {
    fn apply(self, x: f32) -> f32 {
        self.0 * x
    }

    /// For the host alone.
    fn describe(self) -> String {
        format!("gain {}", self.0)
    }
}

#[cuda_module]
mod kernels {
    use super::*;

    #[kernel]
    pub fn amplify(gain: Gain, x: &[f32], mut out: DisjointSlice<f32>) {
        if let Some((o, i)) = out.get_mut_indexed() {
            *o = gain.apply(x[i.get()]);
        }
    }
}

fn report(what: impl fmt::Display, since: Instant) {
    println!("{what} took {:?}", since.elapsed());
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (context, start) = (CudaContext::new(0)?, Instant::now());
    let stream = context.default_stream();
    let (x, mut out) = (DeviceBuffer::from_host(&stream, &[1.0f32; 8])?, DeviceBuffer::zeroed(&stream, 8)?);
    unsafe { kernels::load(&context)?.amplify(&stream, LaunchConfig::for_num_elems(8), Gain(2.0), &x, &mut out)? };
    report(Gain(2.0).describe(), start);
    Ok(())
}
