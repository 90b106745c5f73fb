#![feature(f16)]
use cuda_device::{
    ConstantMemory, DisjointSlice, DynamicSharedArray, constant, device, gpu_assert, kernel, ptx_asm, thread,
};

enum Shape {
    Point,
    Square(u32),
    Oblong { width: u32, height: u32 },
}

#[device]
fn twice<F: Fn(u32) -> u32>(f: F, x: u32) -> u32 {
    f(f(x))
}

#[device]
fn me() -> u32 {
    thread::index_1d().get() as u32
}

#[inline(never)]
fn area(shape: &Shape) -> u32 {
    match *shape {
        Shape::Point => 0,
        Shape::Square(side) => side * side,
        Shape::Oblong { width, height } => width * height,
    }
}

fn fibonacci(n: u32) -> u32 {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

#[inline(never)]
fn descend(depth: u32, above: &u32) -> u32 {
    let here = *above * 3 + 1;
    if depth == 0 { here } else { descend(depth - 1, &here) ^ here }
}

const PRIMES: [u32; 5] = [2, 3, 5, 7, 11];

#[kernel]
pub fn mixture(step: u32, mut out: DisjointSlice<[u32; 5]>) {
    let i = me();
    let shapes = [Shape::Point, Shape::Square(i), Shape::Oblong { width: i, height: step }];
    if let Some(o) = out.get_mut(thread::index_1d()) {
        let closure = twice(|x| x * step + 1, i);
        *o = [area(&shapes[i as usize % 3]), closure, fibonacci(i % 11), PRIMES[i as usize % 5], descend(i, &step)];
    }
}

#[kernel]
pub fn halve(x: &[f16], scale: f16, mut out: DisjointSlice<f16>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = if x[i.get()] > 0.0 { x[i.get()] * scale } else { (x[i.get()] as f32 / 4.0) as f16 };
    }
}

#[kernel]
pub fn rotate(x: &[f32], length: usize, mut out: DisjointSlice<f32>) {
    let (tile, t) = (DynamicSharedArray::<f32>::offset(16), thread::threadIdx_x() as usize);
    let mut at = t;
    while at < length {
        unsafe { *tile.add(at) = x[at] };
        at += thread::blockDim_x() as usize;
    }
    thread::sync_threads();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = unsafe { *tile.add(length - 1 - t) };
    }
}

#[constant]
static WEIGHTS: ConstantMemory<[f32; 3]> = ConstantMemory::UNINIT;

#[kernel]
pub fn filter(x: &[f32], mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        let (w, j) = (WEIGHTS.get(), i.get());
        *o = w[0] * x[j] + w[1] * x[j + 1] + WEIGHTS.get_ref()[j % 3];
    }
}

#[kernel]
pub fn assembly(x: &[u32], mut out: DisjointSlice<[u32; 3]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        let (lane, reversed): (u32, u32);
        let mut sum = x[i.get()];
        unsafe {
            ptx_asm!("mov.u32 %0, %%laneid;", out("=r") lane);
            ptx_asm!("{ .reg .b32 t; brev.b32 t, %1; mov.b32 %0, t; }", out("=r") reversed, in("r") sum);
            ptx_asm!("mad.lo.u32 %0, %1, %2, %0;", inout("+r") sum, in("r") lane, in("n") 10, options(register_only));
        }
        *o = [lane, reversed, sum];
    }
}

#[kernel]
pub fn insist(n: u32) {
    gpu_assert!(n != 1);
    gpu_assert!(n != 2, "two will not do");
    if n == 3 {
        panic!("nor three");
    }
}
