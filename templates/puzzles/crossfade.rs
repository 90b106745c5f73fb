#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn crossfade(x: &Tensor<f32, { [-1] }>, y: &Tensor<f32, { [-1] }>, mix: f32, out: &mut Tensor<f32, { [8] }>) {
        let from: Tile<f32, { [8] }> = x.load_like(out);
        // gap: Load the tile of `y`, blend the two, and hand the result to `out.store(…)`.
        let to: Tile<f32, { [8] }> = y.load_like(out);
        out.store(from + mix.broadcast(shape![8]) * (to - from));
        // end
    }
}
