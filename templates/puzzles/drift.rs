#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn drift(x: &Tensor<i32, { [-1] }>, gain: i32, out: &mut Tensor<i32, { [8] }>) {
        let steps: Tile<i32, { [8] }> = iota(shape![8]);
        // gap: Find each element's position in the whole array, and correct its reading.
        let first: i32 = program_id(0) * 8;
        let days: Tile<i32, { [8] }> = first.broadcast(shape![8]) + steps;
        out.store(x.load_like(out) - gain.broadcast(shape![8]) * days);
        // end
    }
}
