use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

#[kernel]
pub fn collatz(mut steps: DisjointSlice<u32>) {
    if let Some((o, i)) = steps.get_mut_indexed() {
        let (mut n, mut count) = (i.get() as u64 + 1, 0);
        while n != 1 {
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
            count += 1;
        }
        *o = count;
    }
}

/// Sorts each row of 12 in a local array, which the indices force into local memory.
#[kernel]
pub fn sort_rows(x: &[[i16; 12]], mut out: DisjointSlice<[i16; 12]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        let mut row = x[i.get()];
        for next in 1..12 {
            let mut at = next;
            while at > 0 && row[at - 1] > row[at] {
                row.swap(at - 1, at);
                at -= 1;
            }
        }
        *o = row;
    }
}

#[kernel]
pub fn block_sums(x: &[i64], mut sums: DisjointSlice<i64>) {
    static mut PARTS: SharedArray<i64, 256> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d().get());
    unsafe {
        PARTS[t] = if i < x.len() { x[i] } else { 0 };
        let mut half = thread::blockDim_x() as usize / 2;
        while half > 0 {
            thread::sync_threads();
            if t < half {
                PARTS[t] += PARTS[t + half];
            }
            half /= 2;
        }
        if t == 0 {
            *sums.get_unchecked_mut(thread::blockIdx_x() as usize) = PARTS[0];
        }
    }
}

/// Each thread takes a different time to reach the barrier, then reads its neighbour's result.
#[kernel]
pub fn uneven_arrival(mut out: DisjointSlice<u32>) {
    static mut DONE: SharedArray<u32, 64> = SharedArray::UNINIT;
    let t = thread::threadIdx_x();
    let mut value = 1u32;
    for step in 0..t * 3 {
        value = value.wrapping_mul(31) ^ step;
    }
    unsafe { DONE[t as usize] = value };
    thread::sync_threads();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = unsafe { DONE[(t as usize + 1) % 64] };
    }
}

#[kernel]
pub fn mandelbrot(limit: u32, mut out: DisjointSlice<u32, thread::Index2D<96>>) {
    if let Some((o, _)) = out.get_mut_indexed() {
        // Fixed point, so that every device gets the same bits.
        let (re, im) = (thread::index_2d_col() as i64 * 2048 - 131072, thread::index_2d_row() as i64 * 2048 - 65536);
        let (mut x, mut y, mut count) = (0i64, 0i64, 0);
        while count < limit && x * x + y * y <= 4 << 32 {
            (x, y) = (((x * x - y * y) >> 16) + re, ((2 * x * y) >> 16) + im);
            count += 1;
        }
        *o = count;
    }
}

#[kernel]
pub fn forever(flag: &[u32], mut out: DisjointSlice<u32>) {
    if let Some(o) = out.get_mut(thread::index_1d()) {
        while unsafe { core::ptr::read_volatile(&flag[0]) } == 0 {
            unsafe { core::ptr::write_volatile(o, 1) };
        }
    }
}
