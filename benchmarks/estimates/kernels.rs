//! Small kernels of kinds that plain/kernels.rs and the gallery lack: reductions, atomics, scatters and slow arithmetic.

use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicF32, DeviceAtomicU32};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread, warp};

#[kernel]
pub fn every(x: &[f32], stride: usize, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let j = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = x[j * stride];
    }
}

#[kernel]
pub fn gather(x: &[f32], from: &[u32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let j = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = x[from[j] as usize];
    }
}

#[kernel]
pub fn spread(x: &[f32], stride: usize, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d().get();
    if i < x.len() && i * stride < out.len() {
        unsafe { *out.get_unchecked_mut(i * stride) = x[i] };
    }
}

#[kernel]
pub fn chase(next: &[u32], steps: u32, mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let mut at = i.get() as u32;
    if let Some(o) = out.get_mut(i) {
        for _ in 0..steps {
            at = next[at as usize];
        }
        *o = at;
    }
}

#[kernel]
pub fn scale_strided(x: &[f32], mut out: DisjointSlice<f32>) {
    let mut i = thread::index_1d().get();
    while i < out.len() {
        unsafe { *out.get_unchecked_mut(i) = 2.0 * x[i] };
        i += (thread::gridDim_x() * thread::blockDim_x()) as usize;
    }
}

#[kernel]
pub fn row_sums(x: &[f32], width: usize, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let row = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = x[row * width..][..width].iter().sum();
    }
}

#[kernel]
pub fn sum_by_atomics(x: &[f32], total: &[DeviceAtomicF32]) {
    if let Some(&own) = x.get(thread::index_1d().get()) {
        total[0].fetch_add(own, Relaxed);
    }
}

#[kernel]
pub fn count_by_atomics(x: &[u32], total: &[DeviceAtomicU32]) {
    if let Some(&own) = x.get(thread::index_1d().get()) {
        total[0].fetch_add(own, Relaxed);
    }
}

#[kernel]
pub fn bin_sums(keys: &[u32], x: &[f32], bins: &[DeviceAtomicF32]) {
    let i = thread::index_1d().get();
    if i < x.len() {
        bins[keys[i] as usize].fetch_add(x[i], Relaxed);
    }
}

#[kernel]
pub fn tally(keys: &[u32], bins: &[DeviceAtomicU32]) {
    if let Some(&key) = keys.get(thread::index_1d().get()) {
        bins[key as usize].fetch_add(1, Relaxed);
    }
}

#[kernel]
pub fn sum_by_tree(x: &[u32], total: &[DeviceAtomicU32]) {
    static mut SUMS: SharedArray<u32, 1024> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    unsafe { SUMS[t] = *x.get(thread::index_1d().get()).unwrap_or(&0) };
    let mut half = thread::blockDim_x() as usize / 2;
    while half > 0 {
        thread::sync_threads();
        if t < half {
            unsafe { SUMS[t] += SUMS[t + half] };
        }
        half /= 2;
    }
    if t == 0 {
        total[0].fetch_add(unsafe { SUMS[0] }, Relaxed);
    }
}

#[kernel]
pub fn sum_by_warps(x: &[f32], total: &[DeviceAtomicF32]) {
    let (mut sum, mut j) = (0.0, thread::index_1d().get());
    while j < x.len() {
        sum += x[j];
        j += (thread::gridDim_x() * thread::blockDim_x()) as usize;
    }
    for apart in [16, 8, 4, 2, 1] {
        sum += warp::shuffle_xor_f32(sum, apart);
    }
    if warp::lane_id() == 0 {
        total[0].fetch_add(sum, Relaxed);
    }
}

#[kernel]
pub fn block_scan(x: &[u32], mut out: DisjointSlice<u32>) {
    static mut SUMS: SharedArray<u32, 1024> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d());
    let (mut own, mut apart) = (x[i.get()], 1);
    while apart < thread::blockDim_x() as usize {
        unsafe { SUMS[t] = own };
        thread::sync_threads();
        if t >= apart {
            own += unsafe { SUMS[t - apart] };
        }
        thread::sync_threads();
        apart *= 2;
    }
    if let Some(o) = out.get_mut(i) {
        *o = own;
    }
}

#[kernel]
pub fn block_sort(x: &[f32], mut out: DisjointSlice<f32>) {
    static mut KEYS: SharedArray<f32, 1024> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d());
    let (mut own, mut run) = (x[i.get()], 2);
    while run <= thread::blockDim_x() as usize {
        let mut apart = run / 2;
        while apart > 0 {
            unsafe { KEYS[t] = own };
            thread::sync_threads();
            let other = unsafe { KEYS[t ^ apart] };
            own = if (t & run == 0) == (t & apart == 0) { own.min(other) } else { own.max(other) };
            thread::sync_threads();
            apart /= 2;
        }
        run *= 2;
    }
    if let Some(o) = out.get_mut(i) {
        *o = own;
    }
}

#[kernel]
pub fn transpose_direct(x: &[f32], side: usize, mut out: DisjointSlice<f32>) {
    let (row, col) = (thread::index_2d_row(), thread::index_2d_col());
    if row < side && col < side {
        unsafe { *out.get_unchecked_mut(row * side + col) = x[col * side + row] };
    }
}

#[kernel]
pub fn transpose_shared(x: &[f32], side: usize, pitch: usize, mut out: DisjointSlice<f32>) {
    static mut TILE: SharedArray<f32, { 32 * 48 }> = SharedArray::UNINIT;
    let (across, step) = (thread::threadIdx_x() as usize, thread::blockDim_y() as usize);
    let (top, left) = (thread::blockIdx_x() as usize * 32, thread::blockIdx_y() as usize * 32);
    for down in (thread::threadIdx_y() as usize..32).step_by(step) {
        unsafe { TILE[down * pitch + across] = x[(top + down) * side + left + across] };
    }
    thread::sync_threads();
    for down in (thread::threadIdx_y() as usize..32).step_by(step) {
        unsafe { *out.get_unchecked_mut((left + down) * side + top + across) = TILE[across * pitch + down] };
    }
}

#[kernel]
pub fn table_sums(x: &[f32], stride: u32, rounds: u32, mut out: DisjointSlice<f32>) {
    static mut TABLE: SharedArray<f32, 256> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x(), thread::index_1d());
    unsafe { TABLE[t as usize] = x[i.get()] };
    thread::sync_threads();
    if let Some(o) = out.get_mut(i) {
        *o = (0..rounds).map(|k| unsafe { TABLE[((t * stride + k) % 256) as usize] }).sum();
    }
}

#[kernel]
pub fn softmax_by_warps(x: &[f32], width: usize, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d().get();
    let own = || (i / 32 * width + i % 32..(i / 32 + 1) * width).step_by(32);
    let mut top = own().fold(f32::MIN, |top, k| top.max(x[k]));
    for apart in [16, 8, 4, 2, 1] {
        top = top.max(warp::shuffle_xor_f32(top, apart));
    }
    let mut sum: f32 = own().map(|k| (x[k] - top).exp()).sum();
    for apart in [16, 8, 4, 2, 1] {
        sum += warp::shuffle_xor_f32(sum, apart);
    }
    for k in own() {
        unsafe { *out.get_unchecked_mut(k) = (x[k] - top).exp() / sum };
    }
}

#[kernel]
pub fn waves(x: &[f32], count: u32, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = (1..=count).map(|k| (x[at] * k as f32).sin() / k as f32).sum();
    }
}

#[kernel]
pub fn gelu(x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        let v = x[at];
        *o = 0.5 * v * (1.0 + (0.797_884_6 * (v + 0.044_715 * v * v * v)).tanh());
    }
}

#[kernel]
pub fn newton(x: &[f64], steps: u32, mut out: DisjointSlice<f64>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = (0..steps).fold(1.0, |root, _| 0.5 * (root + x[at] / root));
    }
}

#[kernel]
pub fn logistic(x: &[f64], steps: u32, mut out: DisjointSlice<f64>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        *o = (0..steps).fold(x[at], |value, _| 3.7 * value * (1.0 - value));
    }
}

#[kernel]
pub fn darts(throws: u32, mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let mut state = (i.get() as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    if let Some(o) = out.get_mut(i) {
        let mut hits = 0;
        for _ in 0..throws {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (x, y) = ((state >> 48) as f32 / 65536.0, (state >> 32 & 0xFFFF) as f32 / 65536.0);
            hits += (x * x + y * y < 1.0) as u32;
        }
        *o = hits;
    }
}

#[kernel]
pub fn collatz(mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let (mut value, mut steps) = (i.get() as u64 + 1, 0);
    if let Some(o) = out.get_mut(i) {
        while value != 1 {
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
            steps += 1;
        }
        *o = steps;
    }
}

#[kernel]
pub fn gcd(a: &[u32], b: &[u32], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        let (mut a, mut b) = (a[at], b[at]);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        *o = a;
    }
}

#[kernel]
pub fn grey(rgb: &[u8], mut out: DisjointSlice<u8>) {
    let i = thread::index_1d();
    let at = 3 * i.get();
    if let Some(o) = out.get_mut(i) {
        *o = ((77 * rgb[at] as u32 + 150 * rgb[at + 1] as u32 + 29 * rgb[at + 2] as u32) >> 8) as u8;
    }
}

#[kernel]
pub fn median_of_nine(x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut window = [0.0; 9];
        for k in 0..9 {
            let (value, mut place) = (x[at + k], k);
            while place > 0 && window[place - 1] > value {
                window[place] = window[place - 1];
                place -= 1;
            }
            window[place] = value;
        }
        *o = window[4];
    }
}
