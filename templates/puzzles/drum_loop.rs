#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn drum_loop(x: &Tensor<f32, { [-1] }>, out: &mut Tensor<f32, { [8] }>) {
        let bars = x.partition(shape![8]);
        // gap: Store the right bar. `bars.load([k])` is bar k, and `num_tiles(&bars, 0)` is how many there are.
        let count: i32 = num_tiles(&bars, 0);
        out.store(bars.load([program_id(0) % count]));
        // end
    }
}
