use core::ops::{Add, Mul};
use cuda_device::{DisjointSlice, cuda_module, kernel, launch_bounds, thread};

pub trait Step {
    const SIZE: u32;
}

pub struct Stride;

impl Step for Stride {
    const SIZE: u32 = 7;
}

#[cuda_module]
mod kernels {
    use super::*;

    #[kernel]
    pub fn axpy<T>(a: T, x: &[T], mut y: DisjointSlice<T>)
    where
        T: Copy + Add<Output = T> + Mul<Output = T>,
    {
        if let Some((y, i)) = y.get_mut_indexed() {
            *y = a * x[i.get()] + *y;
        }
    }

    #[kernel]
    #[launch_bounds(64)]
    pub fn count<S: Step, const N: usize>(mut out: DisjointSlice<[u32; N]>) {
        if let Some(o) = out.get_mut(thread::index_1d()) {
            *o = [S::SIZE * N as u32; N];
        }
    }

    #[kernel]
    pub fn map<F: Fn(f32) -> f32 + Copy>(f: F, mut x: DisjointSlice<f32>) {
        if let Some(x) = x.get_mut(thread::index_1d()) {
            *x = f(*x);
        }
    }
}
