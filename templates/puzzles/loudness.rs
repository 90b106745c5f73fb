#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn loudness(x: &Tensor<f32, { [-1, -1] }>, out: &mut Tensor<f32, { [2] }>) {
        let pieces = x.partition(shape![2, 8]);
        let length: f32 = convert_scalar(x.shape()[1]);
        let mut squares: Tile<f32, { [2, 8] }> = constant(0.0f32, shape![2, 8]);
        // gap: Add up the squares of this block's pieces, reduce them to one number a track, and store the means.
        for k in 0i32..num_tiles(&pieces, 1) {
            let piece: Tile<f32, { [2, 8] }> = pieces.load([program_id(0), k]);
            squares = squares + piece * piece;
        }
        let totals: Tile<f32, { [2] }> = reduce_sum(squares, 1);
        out.store(totals / length.broadcast(shape![2]));
        // end
    }
}
