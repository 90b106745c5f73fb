//! Kernels as a newcomer writes them: plain indexing, no views and no tuning. kernels.cu has their twins.

use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

#[kernel]
pub fn matmul(n: u32, a: &[f32], b: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let n = n as usize;
    let (row, col) = (i.get() / n, i.get() % n);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..n {
            sum += a[row * n + k] * b[k * n + col];
        }
        *o = sum;
    }
}

#[kernel]
pub fn matmul_tiled(n: u32, a: &[f32], b: &[f32], mut out: DisjointSlice<f32>) {
    static mut A: SharedArray<f32, 256> = SharedArray::UNINIT;
    static mut B: SharedArray<f32, 256> = SharedArray::UNINIT;
    let (t, block) = (thread::threadIdx_x(), thread::blockIdx_x());
    let (y, x) = (t / 16, t % 16);
    let (row, col) = (block / (n / 16) * 16 + y, block % (n / 16) * 16 + x);
    let mut sum = 0.0;
    for start in (0..n).step_by(16) {
        unsafe {
            A[t as usize] = a[(row * n + start + x) as usize];
            B[t as usize] = b[((start + y) * n + col) as usize];
        }
        thread::sync_threads();
        for k in 0..16 {
            sum += unsafe { A[(y * 16 + k) as usize] * B[(k * 16 + x) as usize] };
        }
        thread::sync_threads();
    }
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = sum;
    }
}

#[kernel]
pub fn triangular(n: u32, a: &[f32], x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (batch, row) = (i.get() as u32 / n, i.get() as u32 % n);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..=row {
            sum += a[(k * n + row) as usize] * x[(batch * n + k) as usize];
        }
        *o = sum;
    }
}

#[kernel]
pub fn convolve_clamped(w: i32, h: i32, r: i32, x: &[f32], f: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (px, py) = (i.get() as i32 % w, i.get() as i32 / w);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for dy in -r..=r {
            for dx in -r..=r {
                let (xx, yy) = ((px + dx).max(0).min(w - 1), (py + dy).max(0).min(h - 1));
                sum += x[(yy * w + xx) as usize] * f[((dy + r) * (2 * r + 1) + dx + r) as usize];
            }
        }
        *o = sum;
    }
}

#[kernel]
pub fn box_blur(w: i32, h: i32, r: i32, x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (px, py) = (i.get() as i32 % w, i.get() as i32 / w);
    if let Some(o) = out.get_mut(i) {
        let (mut sum, mut count) = (0.0, 0);
        for y in py - r..=py + r {
            for xx in px - r..=px + r {
                if xx >= 0 && xx < w && y >= 0 && y < h {
                    sum += x[(y * w + xx) as usize];
                    count += 1;
                }
            }
        }
        *o = sum / count as f32;
    }
}

#[kernel]
pub fn convolve_5x5(w: usize, h: usize, x: &[f32], f: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (px, py) = (i.get() % w, i.get() / w);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        if px + 4 < w && py + 4 < h {
            for dy in 0..5 {
                for dx in 0..5 {
                    sum += x[(py + dy) * w + px + dx] * f[dy * 5 + dx];
                }
            }
        }
        *o = sum;
    }
}

#[kernel]
pub fn conv_layer(side: u32, channels: u32, x: &[f32], f: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (at, padded) = (i.get() as u32, side + 2);
    let (px, py, filter) = (at % side, at / side % side, at / (side * side));
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for c in 0..channels {
            for dy in 0..3 {
                for dx in 0..3 {
                    let pixel = x[((c * padded + py + dy) * padded + px + dx) as usize];
                    sum += pixel * f[(((filter * channels + c) * 3 + dy) * 3 + dx) as usize];
                }
            }
        }
        *o = sum.max(0.0);
    }
}

#[kernel]
pub fn fir(x: &[f32], taps: &[f32], count: usize, mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let t = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..count {
            if t >= k {
                sum += taps[k] * x[t - k];
            }
        }
        *o = sum;
    }
}

#[kernel]
pub fn circular(n: usize, count: usize, x: &[f32], taps: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let t = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..count {
            sum += taps[k] * x[(t + k) % n];
        }
        *o = sum;
    }
}

#[kernel]
pub fn heat_3d(n: usize, x: &[f32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let i = index.get();
    let (px, py, pz) = (i % n, i / n % n, i / (n * n));
    if let Some(o) = out.get_mut(index) {
        *o = if px > 0 && px < n - 1 && py > 0 && py < n - 1 && pz > 0 && pz < n - 1 {
            0.1 * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n] + x[i - n * n] + x[i + n * n]) + 0.4 * x[i]
        } else {
            x[i]
        };
    }
}

#[kernel]
pub fn laplace(w: u32, h: u32, x: &[f32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let i = index.get() as u32;
    let (px, py) = (i % w, i / w);
    if let Some(o) = out.get_mut(index) {
        let mut sum = -4.0 * x[i as usize];
        if px > 0 {
            sum += x[(i - 1) as usize];
        }
        if px + 1 < w {
            sum += x[(i + 1) as usize];
        }
        if py > 0 {
            sum += x[(i - w) as usize];
        }
        if py + 1 < h {
            sum += x[(i + w) as usize];
        }
        *o = sum;
    }
}

#[kernel]
pub fn life(w: i32, h: i32, cells: &[u32], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let (px, py) = (i.get() as i32 % w, i.get() as i32 / w);
    if let Some(o) = out.get_mut(i) {
        let mut neighbours = 0;
        for dy in -1..=1 {
            for dx in -1..=1 {
                if dx != 0 || dy != 0 {
                    neighbours += cells[((py + dy + h) % h * w + (px + dx + w) % w) as usize];
                }
            }
        }
        *o = (neighbours == 3 || (neighbours == 2 && cells[(py * w + px) as usize] == 1)) as u32;
    }
}

#[kernel]
pub fn max_pool(w: usize, size: usize, x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (px, py) = (i.get() % (w / size), i.get() / (w / size));
    if let Some(o) = out.get_mut(i) {
        let mut best = f32::MIN;
        for dy in 0..size {
            for dx in 0..size {
                best = best.max(x[(py * size + dy) * w + px * size + dx]);
            }
        }
        *o = best;
    }
}

#[kernel]
pub fn spmv(start: &[u32], col: &[u32], val: &[f32], x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let row = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in start[row]..start[row + 1] {
            sum += val[k as usize] * x[col[k as usize] as usize];
        }
        *o = sum;
    }
}

#[kernel]
pub fn spmv_padded(rows: i32, width: i32, col: &[i32], val: &[f32], x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let row = i.get() as i32;
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..width {
            let j = col[(k * rows + row) as usize];
            if j >= 0 {
                sum += val[(k * rows + row) as usize] * x[j as usize];
            }
        }
        *o = sum;
    }
}

#[kernel]
pub fn embedding_bag(bag: usize, width: usize, ids: &[u32], table: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (row, col) = (i.get() / width, i.get() % width);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in 0..bag {
            sum += table[ids[row * bag + k] as usize * width + col];
        }
        *o = sum;
    }
}

#[kernel]
pub fn mesh_average(corners: &[u32], x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let cell = i.get();
    if let Some(o) = out.get_mut(i) {
        let corner = |k: usize| x[corners[4 * cell + k] as usize];
        *o = 0.25 * (corner(0) + corner(1) + corner(2) + corner(3));
    }
}

#[kernel]
pub fn column_variance(rows: u32, cols: u32, x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let col = i.get() as u32;
    if let Some(o) = out.get_mut(i) {
        let (mut mean, mut squares) = (0.0, 0.0);
        for row in 0..rows {
            mean += x[(row * cols + col) as usize];
        }
        mean /= rows as f32;
        for row in (0..rows).rev() {
            let deviation = x[(row * cols + col) as usize] - mean;
            squares += deviation * deviation;
        }
        *o = squares / rows as f32;
    }
}

#[kernel]
pub fn strided_dot(n: usize, x: &[f32], y: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (first, threads) = (i.get(), out.len());
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in (first..n).step_by(threads) {
            sum += x[k] * y[k];
        }
        *o = sum;
    }
}

#[kernel]
pub fn lane_sums(width: i32, x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let (row, lane) = (i.get() as i32 / 32, i.get() as i32 % 32);
    if let Some(o) = out.get_mut(i) {
        let mut sum = 0.0;
        for k in (lane..width).step_by(32) {
            sum += x[(row * width + k) as usize];
        }
        *o = sum;
    }
}

#[kernel]
pub fn histogram(n: u32, x: &[u32], bins: &[DeviceAtomicU32]) {
    let mut i = thread::index_1d().get() as u32;
    while i < n {
        bins[x[i as usize] as usize].fetch_add(1, Relaxed);
        i += thread::gridDim_x() * thread::blockDim_x();
    }
}

#[kernel]
pub fn nearest(n: usize, count: usize, dims: usize, points: &[f32], centres: &[f32], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let point = i.get();
    if let Some(o) = out.get_mut(i) {
        let (mut best, mut shortest) = (0, f32::MAX);
        for c in 0..count {
            let mut distance = 0.0;
            for d in 0..dims {
                let difference = points[d * n + point] - centres[c * dims + d];
                distance += difference * difference;
            }
            if distance < shortest {
                (best, shortest) = (c, distance);
            }
        }
        *o = best as u32;
    }
}

#[kernel]
pub fn potential(n: u32, bodies: &[f32], mut out: DisjointSlice<f32>) {
    let index = thread::index_1d();
    let i = index.get();
    if let Some(o) = out.get_mut(index) {
        let mut sum = 0.0;
        for j in 0..n as usize {
            let dx = bodies[3 * j] - bodies[3 * i];
            let dy = bodies[3 * j + 1] - bodies[3 * i + 1];
            let dz = bodies[3 * j + 2] - bodies[3 * i + 2];
            sum += 1.0 / (dx * dx + dy * dy + dz * dz + 0.01).sqrt();
        }
        *o = sum;
    }
}

#[kernel]
pub fn polynomial(degree: i32, factors: &[f32], x: &[f32], mut out: DisjointSlice<f32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut value = 0.0;
        for power in (0..=degree).rev() {
            value = value * x[at] + factors[power as usize];
        }
        *o = value;
    }
}

#[kernel]
pub fn binary_search(n: usize, sorted: &[f32], keys: &[f32], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let at = i.get();
    if let Some(o) = out.get_mut(i) {
        let (mut low, mut high) = (0, n);
        while low < high {
            let middle = (low + high) / 2;
            if sorted[middle] < keys[at] {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        *o = low as u32;
    }
}

#[kernel]
pub fn match_length(longest: u32, text: &[u8], pattern: &[u8], mut out: DisjointSlice<u32>) {
    let i = thread::index_1d();
    let start = i.get();
    if let Some(o) = out.get_mut(i) {
        let mut length = 0;
        while length < longest && text[start + length as usize] == pattern[length as usize] {
            length += 1;
        }
        *o = length;
    }
}
