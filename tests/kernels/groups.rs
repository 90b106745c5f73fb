// Cooperative groups, the compile-time helpers, and a text operand of `ptx_asm!`.
use cuda_device::cooperative_groups::ops::{BitAnd, BitOr, BitXor, Max, Min, Sum};
use cuda_device::cooperative_groups::*;
use cuda_device::{Float4, SharedArray, access, config, kernel, mma_frag, ptx_asm, swizzle, thread};

#[kernel]
pub fn tiles(x: &[u32], out: &mut [[u32; 16]]) {
    let block = this_thread_block();
    let (tile, t) = (block.tiled_partition::<8>(), block.thread_rank() as usize);
    let v = x[t];
    out[t] = [
        tile.thread_rank(),
        tile.size(),
        tile.shfl(v, 3),
        tile.shfl_xor(v, 5),
        tile.shfl_down(v, 3),
        tile.shfl_up_f32(v as f32, 2) as u32,
        tile.ballot(v % 2 == 1),
        tile.any(v % 8 == 0) as u32,
        tile.all(v % 8 != 0) as u32,
        warp_reduce::<u32, Sum, _>(&tile, v),
        warp_reduce::<i32, Min, _>(&tile, v as i32) as u32,
        warp_reduce::<f32, Max, _>(&tile, v as f32) as u32,
        warp_reduce::<u32, BitAnd, _>(&tile, v),
        warp_reduce::<u32, BitOr, _>(&tile, v),
        warp_scan::<u32, BitXor, _>(&tile, v),
        warp_scan::<u32, Sum, _>(&block.tiled_partition::<32>(), v),
    ];
}

#[kernel]
pub fn odd_lanes(x: &[u32], out: &mut [[u32; 6]]) {
    let t = thread::threadIdx_x() as usize;
    let v = x[t];
    if v % 2 == 1 {
        let group = coalesced_threads();
        let (rank, size) = (group.thread_rank(), group.size());
        let next = group.shfl(v, (rank + 1) % size);
        out[t] = [rank, size, next, group.shfl_down(v, 1), group.ballot(v % 4 == 1), group.match_any(v % 3)];
    }
}

#[kernel]
pub fn blocks(x: &[i32], out: &mut [[i32; 3]]) {
    static mut SCRATCH: SharedArray<i32, 4> = SharedArray::UNINIT;
    let (block, i) = (this_thread_block(), this_grid().thread_rank() as usize);
    let total = block_reduce::<i32, Sum, _>(&block, x[i], &raw mut SCRATCH);
    block.sync();
    let least = block_reduce::<i32, Min, _>(&block, x[i], &raw mut SCRATCH);
    block.sync();
    out[i] = [total, least, block_scan::<i32, Sum, _>(&block, x[i], &raw mut SCRATCH)];
}

#[kernel]
pub fn layouts(out: &mut [[usize; 8]]) {
    let t = thread::threadIdx_x() as usize;
    let (lane, j) = (t / 4, t % 4);
    let (row, col) = mma_frag::acc_coords(lane, j);
    let (found_lane, found_j) = mma_frag::acc_decode(mma_frag::acc_offset(lane, j)).unwrap();
    let group = Float4::new([1.0, 2.0, 3.0, t as f32]);
    out[t] = [
        row,
        col,
        found_lane * 4 + found_j,
        mma_frag::acc_matrix_offset(lane, j, 32, 8, 100).unwrap(),
        (mma_frag::acc_valid_mask(lane, 9, 5) >> j & 1) as usize,
        swizzle::Swizzle::<2, 1, 4>::apply(t),
        group.at(j) as usize,
        (group.hi().y() + group.lo().x() + group.get::<2>()) as usize,
    ];
}

const fn costs(stride: usize, first: usize, size: usize) -> [usize; 4] {
    let offsets = swizzle::column_offsets(stride, first);
    let (conflicts, banks) = (swizzle::conflict_degree(&offsets, size), swizzle::banks_used(&offsets, size));
    [conflicts, banks, access::lines_touched(&offsets, size), access::wasted_lines(&offsets, size)]
}

const COSTS: [[usize; 4]; 6] =
    [costs(1, 0, 4), costs(1, 1, 4), costs(32, 3, 4), costs(6, 0, 8), costs(0, 9, 2), costs(1, 1, 200)];

#[kernel]
pub fn access_costs(out: &mut [[usize; 4]]) {
    out[thread::threadIdx_x() as usize] = COSTS[thread::threadIdx_x() as usize];
}

const _: () = {
    use config::{Shape, TileSpec};
    type Stage = config::Tile<config::Shape2<16, 8>, config::RowMajor, config::Shared, config::Warp>;
    assert!(matches!(<<Stage as TileSpec>::Shape as Shape>::ELEMENTS, Some(128)));
    assert!(config::Shape3::<{ usize::MAX }, 2, 1>::ELEMENTS.is_none());
    let plan = access::widest::<f32>(1536, 256).unwrap();
    assert!(plan.txn_bytes == 8 && plan.elems_per_block == 512 && matches!(plan.passes_for_tile(1536), Some(3)));
    assert!(matches!(plan.min_extent(64), Some(8)) && plan.min_extent(1).is_none() && !plan.fits_tile(0));
    assert!(access::plan::<f64>(access::TXN_32, 32).is_none() && access::plan::<u8>(12, 32).is_none());
    assert!(mma_frag::acc_valid_count(9, 100) == 72);
};

#[kernel]
pub fn text_operand(x: &[u32], out: &mut [u64]) {
    const MODE: &[u8; 6] = b".wide\0";
    let t = thread::threadIdx_x() as usize;
    unsafe { ptx_asm!("mul%1.u32 %0, %2, %2;", out("=l") out[t], in("C") MODE, in("r") x[t]) };
}
