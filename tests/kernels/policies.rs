#![feature(generic_const_exprs)]
#![allow(incomplete_features)]
use cuda_device::config::{Policy, PolicyId};
use cuda_device::{kernel, launch_bounds};

pub trait Tuning: Policy {
    const THREADS: u32;
    const UNROLL: u32;
}

pub enum Small {}

impl Policy for Small {
    const ID: PolicyId = PolicyId::new(1, 5);
}

impl Tuning for Small {
    const THREADS: u32 = 64;
    const UNROLL: u32 = 4;
}

#[kernel]
#[launch_bounds(P::THREADS)]
pub fn fill<P: Tuning>(x: &mut [u32]) {
    let mut i = 0;
    #[unroll(P::UNROLL)]
    while i < x.len() {
        x[i] = P::ID.value() as u32;
        i += 1;
    }
}
