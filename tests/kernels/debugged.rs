// Kernels for the debugger's tests, which find a line by the word in its comment.
#![allow(unused, static_mut_refs)]
use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{ConstantMemory, DisjointSlice, DynamicSharedArray, SharedArray};
use cuda_device::{constant, debug, kernel, thread, warp};

#[derive(Clone, Copy)]
struct Point {
    x: f32,
    y: i16,
}

struct Metres(f64);

#[derive(Clone, Copy)]
enum Side {
    Left = -1,
    Right = 5,
}

enum Shape {
    Dot,
    Line(f32),
    Frame { width: u8, corner: Point },
}

#[kernel]
pub fn types(x: &[f32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let t = index.get();
    let point = Point { x: 1.5, y: -(t as i16) };
    let side = if t % 2 == 0 { Side::Left } else { Side::Right };
    let shape = match t {
        0 => Shape::Dot,
        1 => Shape::Line(0.1),
        _ => Shape::Frame { width: 7, corner: point },
    };
    let grid = [[t as u8, 1], [2, 3]];
    let mixed = (t as u128 + (1 << 100), t > 1, 'é', Metres(0.25));
    let found = x.get(t + 2);
    let window = &x[t..t + 2];
    let pointer = x.as_ptr().wrapping_add(t);
    let range = 1..t;
    let later: u32; // declared
    let größe = 3u8; // unassigned
    later = 9; // assigned
    let scaled: f32 = window.iter().map(|v| v * point.x).sum(); // closure
    if let Some(own) = out.get_mut(index) { // bound
        *own = scaled; // everything
    }
}

fn triangle(n: u32) -> u32 {
    let mut sum = 0; // helper
    for k in 1..=n { sum += k; } // compact
    sum
}

fn factorial(n: u32) -> u32 {
    let below = if n > 1 { factorial(n - 1) } else { 1 }; // recursive
    below * n
}

#[kernel]
pub fn flow(x: &[u32], mut out: DisjointSlice<u32>) {
    static mut STAGED: SharedArray<u32, 32> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize; // first
    if t >= 24 {
        return; // early
    }
    let first = triangle(t as u32 % 4); // call
    let second = factorial(3) // long
        + first; // continued
    unsafe { STAGED[t] = x[thread::index_1d().get()] + second }; // staged
    thread::sync_threads(); // barrier
    if t == 5 {
        debug::breakpoint(); // stop
    }
    let mut total = 0;
    for i in 0..t {
        if i == 3 {
            break; // leave
        }
        total += unsafe { STAGED[i] }; // summed
    }
    let own = out.get_mut(thread::index_1d()).unwrap();
    if t % 2 == 0 {
        *own = total; // even
    } else {
        *own = total + 1; // odd
    }
}

#[kernel]
pub fn gather(x: &[f32], picks: &[u32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let mut total = 0.0;
    for round in 0..3 {
        let pick = picks[3 * index.get() + round] as usize; // picked
        total += x[pick + triangle(0) as usize]; // gathered
    }
    *out.get_mut(index).unwrap() = total; // total
}

#[kernel]
pub fn plane(mut out: DisjointSlice<u32, thread::Runtime2DIndex>) {
    let place = 100 * thread::threadIdx_y() + thread::threadIdx_x(); // place
    if let Some(index) = thread::index_2d_runtime(&out) && let Some(own) = out.get_mut(index) {
        *own = place; // planar
    }
}

#[kernel]
pub fn tickets(counter: &[DeviceAtomicU32], out: *mut u32) {
    let lanes = warp::shuffle_xor(thread::threadIdx_x(), 1); // shuffled
    let ticket = counter[0].fetch_add(1, Relaxed); // ticket
    unsafe { *out.add(ticket as usize) = lanes }; // compacted
}

#[kernel]
pub fn dynamic(mut out: DisjointSlice<f32>) {
    let (t, staged) = (thread::threadIdx_x() as usize, DynamicSharedArray::<f32>::get());
    unsafe { *staged.add(t) = t as f32 / 2.0 }; // halved
    thread::sync_threads();
    *out.get_mut(thread::index_1d()).unwrap() = unsafe { *staged.add(t ^ 1) };
}

#[kernel]
pub fn stride(step: u32, end: u32, mut out: DisjointSlice<u32>) {
    let (mut at, mut rounds) = (0, 0u32);
    while at < end {
        at += step;
        rounds += 1; // counted
    }
    *out.get_mut(thread::index_1d()).unwrap() = rounds;
}

#[kernel]
pub fn scale<T: Copy + core::ops::Mul<Output = T>, const N: usize>(x: &[T], mut out: DisjointSlice<T>) {
    let index = thread::index_1d();
    let mut power = x[index.get()];
    for _ in 1..N {
        power = power * x[index.get()]; // raised
    }
    *out.get_mut(index).unwrap() = power;
}

#[constant]
static BIAS: ConstantMemory<u32> = ConstantMemory::UNINIT;
static mut CALLS: u32 = 0;

#[kernel]
pub fn remembers(mut out: DisjointSlice<u32>) {
    unsafe { CALLS += 1 };
    let seen = unsafe { CALLS } + BIAS.get(); // remembered
    *out.get_mut(thread::index_1d()).unwrap() = seen;
}

#[kernel]
pub fn jumps(x: &[u32], out: &mut u32) {
    for k in 0..5 {
        let Some(&found) = x.get(k) else { continue }; // refuted
        let small = if found > 5 { continue } else { found + 1 }; // skipped
        *out += small;
    }
}

#[kernel]
pub fn pairs(mut out: DisjointSlice<[f64; 2]>) {
    let pair = out.get_mut(thread::index_1d()).unwrap();
    let tenth = 0.1f32 as f64;
    pair[0] = tenth; // left
    pair[1] = 2.0; // right
}
