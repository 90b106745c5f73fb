use cuda_device::{DisjointSlice, SharedArray, kernel, thread};

fn lookup(table: &[i32], at: usize) -> i32 {
    table[at]
}

/// Only thread 70 goes wrong, in the way that `how` picks.
#[kernel]
pub fn fail(how: u32, x: &[i32], mut out: DisjointSlice<i32>) {
    let Some((o, i)) = out.get_mut_indexed() else { return };
    let j = i.get();
    let v = x[j];
    *o = match how {
        0 => x[j + 1000 * (v == 0) as usize],
        1 => v.checked_ilog2().unwrap() as i32,
        2 => 1000 / v,
        3 => 1000 % v,
        4 => {
            assert!(v > 0);
            v
        }
        5 if v == 0 => panic!("nothing to see"),
        6 => lookup(x, j + 2000 * (v == 0) as usize),
        7 => v.checked_ilog10().expect("a positive number") as i32,
        8 if v == 0 => unreachable!(),
        _ => v,
    };
}

#[kernel]
pub fn before_barrier(x: &[u32], mut out: DisjointSlice<u32>) {
    static mut TILE: SharedArray<u32, 64> = SharedArray::UNINIT;
    let (t, i) = (thread::threadIdx_x() as usize, thread::index_1d());
    unsafe { TILE[t] = x[i.get()] };
    thread::sync_threads();
    if let Some(o) = out.get_mut(i) {
        *o = unsafe { TILE[63 - t] };
    }
}
