#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn film_night(
        people: &Tensor<f32, { [-1, -1] }>,
        films: &Tensor<f32, { [-1, -1] }>,
        out: &mut Tensor<f32, { [4, 4] }>,
    ) {
        let tastes = people.partition(shape![4, 8]);
        let traits = films.partition(shape![4, 8]);
        let mut scores: Tile<f32, { [4, 4] }> = constant(0.0f32, shape![4, 4]);
        // gap: Go through the traits, 8 at a time. `mma(a, b, c)` is a @ b + c, and a tile has `.transpose()`.
        for k in 0i32..num_tiles(&tastes, 1) {
            let a: Tile<f32, { [4, 8] }> = tastes.load([program_id(0), k]);
            let b: Tile<f32, { [4, 8] }> = traits.load([program_id(1), k]);
            let b: Tile<f32, { [8, 4] }> = b.transpose();
            scores = mma(a, b, scores);
        }
        // end
        out.store(scores);
    }
}
