// Tile kernels for the debugger's tests, which find a line by the word in its comment.
#[cutile::module]
mod kernels {
    use cutile::core::*;

    struct Limits {
        low: f32,
    }

    fn doubled<const B: i32>(tile: Tile<f32, { [B] }>) -> Tile<f32, { [B] }> {
        let twice: Tile<f32, { [B] }> = tile + tile; // helper
        twice
    }

    #[cutile::entry()]
    fn running<const B: i32>(out: &mut Tensor<f32, { [B] }>, x: &Tensor<f32, { [-1] }>, shift: i32) {
        let id = get_tile_block_id(); // identified
        let tiles = x.partition(shape![B]);
        let alias = tiles;
        let limits = Limits { low: 0.0f32 };
        let mut sum: Tile<f32, { [B] }> = constant(0.0f32, shape![B]);
        for k in 0i32..(id.0 + 1) { // heading
            let part: Tile<f32, { [B] }> = alias.load([k + shift]); // loaded
            let part: Tile<f32, { [B] }> = doubled(part) + doubled(part); // shadowed
            if k == 1 { sum = sum + part }
            sum = sum + part; // summed
        }
        let copy = sum; // copied
        out.store(copy); // stored
    }
}
