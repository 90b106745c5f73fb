//! Kernels whose static shared memory is over 48 KB, beside a small one that uses one of the same arrays.

use cuda_device::{DisjointSlice, DynamicSharedArray, SharedArray, kernel, ptx_asm, thread};

static mut COMMON: SharedArray<u32, 259> = SharedArray::UNINIT;

/// Fills an array with `tag + index`.
unsafe fn fill(array: *mut u32, length: usize, tag: u32) {
    let mut i = thread::threadIdx_x() as usize;
    while i < length {
        unsafe { *array.add(i) = tag + i as u32 };
        i += 256;
    }
}

/// Fills all the arrays, and then gives each thread's element from both ends of each, and the array's alignment.
#[inline(always)]
unsafe fn probe<const N: usize>(arrays: [(*mut u32, usize); N], out: &mut DisjointSlice<u32>) {
    let t = thread::threadIdx_x() as usize;
    for n in 0..N {
        unsafe { fill(arrays[n].0, arrays[n].1, 1_000_000 * n as u32) };
    }
    thread::sync_threads();
    for n in 0..N {
        let (array, length) = arrays[n];
        unsafe {
            *out.get_unchecked_mut(3 * (256 * n + t)) = *array.add(t);
            *out.get_unchecked_mut(3 * (256 * n + t) + 1) = *array.add(length - 1 - t);
            *out.get_unchecked_mut(3 * (256 * n + t) + 2) = array as usize as u32 % 1024;
        }
    }
}

#[kernel]
pub unsafe fn three_arrays(mut out: DisjointSlice<u32>) {
    static mut ODD: SharedArray<u32, 25_001> = SharedArray::UNINIT;
    static mut ALIGNED: SharedArray<u32, 30_001, 1024> = SharedArray::UNINIT;
    let arrays = [((&raw mut ALIGNED).cast(), 30_001), ((&raw mut ODD).cast(), 25_001), ((&raw mut COMMON).cast(), 259)];
    unsafe { probe(arrays, &mut out) }
}

#[kernel]
pub unsafe fn with_dynamic(mut out: DisjointSlice<u32>) {
    static mut OWN: SharedArray<u32, 40_001> = SharedArray::UNINIT;
    let bytes: u32;
    unsafe { ptx_asm!("mov.u32 %0, %%dynamic_smem_size;", out("=r") bytes) };
    let dynamic = (DynamicSharedArray::<u8, 1024>::get().cast(), bytes as usize / 4);
    unsafe { probe([dynamic, ((&raw mut OWN).cast(), 40_001)], &mut out) }
}

#[kernel]
pub unsafe fn small(mut out: DisjointSlice<u32>) {
    static mut OWN: SharedArray<u32, 300, 1024> = SharedArray::UNINIT;
    unsafe { probe([((&raw mut OWN).cast(), 300), ((&raw mut COMMON).cast(), 259)], &mut out) }
}
