#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn scanner(
        x: &Tensor<f32, { [-1, -1] }>,
        dark: &Tensor<f32, { [-1] }>,
        lamp: &Tensor<f32, { [-1] }>,
        out: &mut Tensor<f32, { [4, 4] }>,
    ) {
        let page: Tile<f32, { [4, 4] }> = x.load_like(out);
        // gap: Load 4 values of `dark` and 4 of `lamp`, spread each over a 4 × 4 tile, and correct the page.
        let darks: Tile<f32, { [4] }> = dark.partition(shape![4]).load([program_id(1)]);
        let lamps: Tile<f32, { [4] }> = lamp.partition(shape![4]).load([program_id(0)]);
        let darks: Tile<f32, { [4, 4] }> = darks.reshape(shape![1, 4]).broadcast(shape![4, 4]);
        let lamps: Tile<f32, { [4, 4] }> = lamps.reshape(shape![4, 1]).broadcast(shape![4, 4]);
        out.store((page - darks) * lamps);
        // end
    }
}
