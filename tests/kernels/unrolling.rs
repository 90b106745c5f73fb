use cuda_device::kernel;

const FACTOR: u32 = 5;

#[kernel]
pub fn wholly(x: *mut u32) {
    let mut i = 0;
    #[unroll]
    while i < 300 {
        unsafe { x.write_volatile((x.read_volatile() ^ i).wrapping_mul(31)) };
        i += 1;
    }
}

#[kernel]
pub fn partly(x: *mut u32, n: u32) {
    let mut i = 0;
    #[unroll(FACTOR)]
    while i < n {
        unsafe { x.write_volatile((x.read_volatile() ^ i).wrapping_mul(31)) };
        i += 1;
    }
}
