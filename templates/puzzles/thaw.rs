#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn thaw(x: &Tensor<f32, { [-1, -1] }>, out: &mut Tensor<f32, { [2] }>) {
        let pieces = x.partition(shape![2, 8]);
        let days: i32 = x.shape()[1];
        let steps: Tile<i32, { [8] }> = iota(shape![8]);
        let steps: Tile<i32, { [2, 8] }> = steps.reshape(shape![1, 8]).broadcast(shape![2, 8]);
        let mut warmest: Tile<f32, { [2, 8] }> = constant(f32::NEG_INFINITY, shape![2, 8]);
        for k in 0i32..num_tiles(&pieces, 1) {
            let piece: Tile<f32, { [2, 8] }> = pieces.load([program_id(0), k]);
            // gap: Update `warmest`. There are `max_tile(a, b)`, `lt_tile(a, b)` and `select(mask, a, b)`.
            let left: i32 = days - k * 8;
            let is_real: Tile<bool, { [2, 8] }> = lt_tile(steps, left.broadcast(shape![2, 8]));
            warmest = select(is_real, max_tile(warmest, piece), warmest);
            // end
        }
        let result: Tile<f32, { [2] }> = reduce_max(warmest, 1);
        out.store(result);
    }
}
