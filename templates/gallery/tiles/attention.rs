//! Flash attention over (heads, tokens, D). It keeps a running maximum and sum, and never all the scores.
//!
//! `attention` is the plain causal kernel. `batched_attention` does more, and is faster. On Hopper, call it like this:
//!
//!     hints = {"num_worker_warps_per_cta": 4, "occupancy": 2}
//!     batched_attention.on(hints=hints)(out, q, k, v, lengths, scale, is_causal, BM=64, BN=128)

#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry(preconditions = (
        dim(out, 0) == dim(q, 0), dim(out, 1) == dim(q, 1), dim(out, 2) == dim(q, 2),
        dim(q, 0) == dim(k, 0), dim(q, 1) == dim(k, 1), dim(k, 0) == dim(v, 0), dim(k, 1) == dim(v, 1),
    ))]
    fn attention<T: ElementType, const B: i32, const D: i32>(
        out: &mut Tensor<T, { [1, B, D] }>,
        q: &Tensor<T, { [-1, -1, D] }>,
        k: &Tensor<T, { [-1, -1, D] }>,
        v: &Tensor<T, { [-1, -1, D] }>,
        scale: f32,
    ) {
        let head = program_id(0);
        let own = program_id(1);
        let queries: Tile<T, { [B, D] }> = q.partition(shape![1, B, D]).load([head, own, 0]).reshape(shape![B, D]);
        let keys = k.partition(shape![1, B, D]);
        let values = v.partition(shape![1, B, D]);

        let steps: Tile<i32, { [B] }> = iota(shape![B]);
        let down: Tile<i32, { [B, B] }> = steps.reshape(shape![B, 1]).broadcast(shape![B, B]);
        let across: Tile<i32, { [B, B] }> = steps.reshape(shape![1, B]).broadcast(shape![B, B]);
        let nothing: Tile<f32, { [B, B] }> = constant(f32::NEG_INFINITY, shape![B, B]);
        let zeros: Tile<f32, { [B, B] }> = constant(0.0f32, shape![B, B]);

        // exp2 is one instruction, so the scores are scaled to suit it.
        let factor: f32 = scale * 1.442695f32;
        let factors: Tile<f32, { [B, 1] }> = factor.broadcast(shape![B, 1]);

        let mut top: Tile<f32, { [B, 1] }> = constant(f32::NEG_INFINITY, shape![B, 1]);
        let mut total: Tile<f32, { [B, 1] }> = constant(0.0f32, shape![B, 1]);
        let mut sum: Tile<f32, { [B, D] }> = constant(0.0f32, shape![B, D]);
        for other in 0i32..(own + 1) {
            let key: Tile<T, { [B, D] }> = keys.load([head, other, 0]).reshape(shape![B, D]);
            let key: Tile<T, { [D, B] }> = key.transpose();
            let mut scores: Tile<f32, { [B, B] }> = mma(queries, key, zeros) * factors.broadcast(shape![B, B]);
            if other == own {
                scores = select(le_tile(across, down), scores, nothing);
            }

            let best: Tile<f32, { [B] }> = reduce_max(scores, 1);
            let new_top: Tile<f32, { [B, 1] }> = max_tile(top, best.reshape(shape![B, 1]));
            let weights: Tile<f32, { [B, B] }> = exp2(scores - new_top.broadcast(shape![B, B]), ftz::Enabled);
            let added: Tile<f32, { [B] }> = reduce_sum(weights, 1);
            let shrink: Tile<f32, { [B, 1] }> = exp2(top - new_top, ftz::Enabled);
            let narrow: Tile<T, { [B, B] }> = convert_tile(weights);
            let value: Tile<T, { [B, D] }> = values.load([head, other, 0]).reshape(shape![B, D]);
            sum = mma(narrow, value, sum * shrink.broadcast(shape![B, D]));
            total = total * shrink + added.reshape(shape![B, 1]);
            top = new_top;
        }
        let one: Tile<f32, { [B, 1] }> = constant(1.0f32, shape![B, 1]);
        let share: Tile<f32, { [B, 1] }> = one / total;
        let result: Tile<T, { [B, D] }> = convert_tile(sum * share.broadcast(shape![B, D]));
        out.store(result.reshape(shape![1, B, D]));
    }

    /// Multiplies the queries by one step's keys.
    fn score<T: ElementType, const BM: i32, const BN: i32, const D: i32>(
        queries: Tile<T, { [BM, D] }>,
        keys: &Partition<T, { [1, BN, D] }>,
        head: i32,
        step: i32,
    ) -> Tile<f32, { [BM, BN] }> {
        let key: Tile<T, { [1, BN, D] }> = keys.load_pipelined::<2>([head, step, 0]);
        let key: Tile<T, { [BN, D] }> = key.reshape(shape![BN, D]);
        let key: Tile<T, { [D, BN] }> = key.transpose();
        let zeros: Tile<f32, { [BM, BN] }> = constant(0.0f32, shape![BM, BN]);
        mma(queries, key, zeros)
    }

    /// Takes one step's scores into the running maximum, total and sum, and returns the new ones.
    fn attend<T: ElementType, const BM: i32, const BN: i32, const D: i32>(
        scores: Tile<f32, { [BM, BN] }>,
        factors: Tile<f32, { [BM, 1] }>,
        values: &Partition<T, { [1, BN, D] }>,
        head: i32,
        step: i32,
        top: Tile<f32, { [BM, 1] }>,
        total: Tile<f32, { [BM, 1] }>,
        sum: Tile<f32, { [BM, D] }>,
    ) -> (Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, D] }>) {
        let best: Tile<f32, { [BM] }> = reduce_max(scores, 1);
        let new_top: Tile<f32, { [BM, 1] }> = max_tile(top, best.reshape(shape![BM, 1]) * factors);
        // One instruction scales a score and takes the maximum off it.
        let shift: Tile<f32, { [BM, 1] }> = negf(new_top);
        let powers: Tile<f32, { [BM, BN] }> = fma(
            scores,
            factors.broadcast(shape![BM, BN]),
            shift.broadcast(shape![BM, BN]),
            rounding::NearestEven,
            ftz::Enabled,
        );
        let weights: Tile<f32, { [BM, BN] }> = exp2(powers, ftz::Enabled);
        let added: Tile<f32, { [BM] }> = reduce_sum(weights, 1);
        let shrink: Tile<f32, { [BM, 1] }> = exp2(top - new_top, ftz::Enabled);
        let narrow: Tile<T, { [BM, BN] }> = convert_tile(weights);
        let value: Tile<T, { [1, BN, D] }> = values.load_pipelined::<4>([head, step, 0]);
        let value: Tile<T, { [BN, D] }> = value.reshape(shape![BN, D]);
        let new_sum: Tile<f32, { [BM, D] }> = mma(narrow, value, sum * shrink.broadcast(shape![BM, D]));
        let new_total: Tile<f32, { [BM, 1] }> = total * shrink + added.reshape(shape![BM, 1]);
        (new_top, new_total, new_sum)
    }

    /// The blocks work on about this many keys at a time, so that those and their values stay in the L2 cache.
    const CACHED_KEYS: i32 = 32768;

    /// The first axis has the heads of each sequence in turn. `k` and `v` may have another number of tokens than `q`,
    /// and their number of heads need only divide that of `q`. Sequence `b` has `lengths[b]` keys, and any padding
    /// after them must be finite. If `is_causal`, query `i` sees no key after key `i`. `scale` is positive.
    ///
    /// It is unsafe because a block chooses which tile it stores, and no index is checked. Neither `k` nor `lengths`
    /// may be empty. The indices are `i32`s, so `q` may have at most 32,768 heads, and
    /// at most 2^20 queries may share a head of `k`.
    #[cutile::entry(unchecked_accesses = true, preconditions = (
        dim(out, 0) == dim(q, 0), dim(out, 1) == dim(q, 1), dim(out, 2) == dim(q, 2),
        dim(k, 0) == dim(v, 0), dim(k, 1) == dim(v, 1),
    ))]
    unsafe fn batched_attention<T: ElementType, const BM: i32, const BN: i32, const D: i32>(
        out: &mut Tensor<T, { [1, BM, D] }>,
        q: &Tensor<T, { [-1, -1, D] }>,
        k: &Tensor<T, { [-1, -1, D] }>,
        v: &Tensor<T, { [-1, -1, D] }>,
        lengths: &Tensor<i32, { [-1] }>,
        scale: f32,
        is_causal: bool,
    ) {
        // A GPU starts blocks in order, along axis 0 first. Each works out its tile from how many blocks come later.
        // The heads go in bands, and a band's longest tiles go first, so that the blocks finish together.
        let heads: i32 = num_programs(0);
        let down: i32 = num_programs(1);
        let later: i32 = heads * down - 1 - (program_id(1) * heads + program_id(0));
        let band: i32 = ceil_div(CACHED_KEYS, k.shape()[1]) * ceil_div(heads, k.shape()[0]);
        let first: i32 = later / (down * band) * band;
        let width: i32 = min(band, heads - first);
        let head: i32 = first + (later - first * down) % width;
        let own: i32 = (later - first * down) / width;
        let kv_head: i32 = head * k.shape()[0] / heads;

        let length: Tile<i32, { [1] }> = lengths.partition(shape![1]).load([head * lengths.shape()[0] / heads]);
        let length: i32 = tile_to_scalar(length.reshape(shape![]));
        let length: i32 = min(length, k.shape()[1]);
        // The tile's first query sees this many keys. Each later query sees one more, up to the length.
        let fewest: i32 = if is_causal { min(own * BM + 1, length) } else { length };
        let rows: Tile<i32, { [BM] }> = iota(shape![BM]);
        let visible: Tile<i32, { [BM] }> = min_tile(rows + fewest.broadcast(shape![BM]), length.broadcast(shape![BM]));
        let visible: Tile<i32, { [BM, 1] }> = visible.reshape(shape![BM, 1]);
        let columns: Tile<i32, { [BN] }> = iota(shape![BN]);
        let across: Tile<i32, { [BM, BN] }> = columns.reshape(shape![1, BN]).broadcast(shape![BM, BN]);
        let nothing: Tile<f32, { [BM, BN] }> = constant(f32::NEG_INFINITY, shape![BM, BN]);

        let queries: Tile<T, { [BM, D] }> = q.partition(shape![1, BM, D]).load([head, own, 0]).reshape(shape![BM, D]);
        let keys = k.partition(shape![1, BN, D]);
        let values = v.partition(shape![1, BN, D]);
        let factor: f32 = scale * 1.442695f32;
        let factors: Tile<f32, { [BM, 1] }> = factor.broadcast(shape![BM, 1]);

        let mut top: Tile<f32, { [BM, 1] }> = constant(-1e38f32, shape![BM, 1]);
        let mut total: Tile<f32, { [BM, 1] }> = constant(0.0f32, shape![BM, 1]);
        let mut sum: Tile<f32, { [BM, D] }> = constant(0.0f32, shape![BM, D]);
        // Every query sees all the keys of the first steps, so those need no mask.
        let whole: i32 = fewest / BN;
        let steps: i32 = ceil_div(min(fewest + BM - 1, length), BN);
        for step in 0i32..whole {
            let scores: Tile<f32, { [BM, BN] }> = score(queries, &keys, kv_head, step);
            let next: (Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, D] }>) =
                attend(scores, factors, &values, kv_head, step, top, total, sum);
            top = next.0;
            total = next.1;
            sum = next.2;
        }
        for step in whole..steps {
            let scores: Tile<f32, { [BM, BN] }> = score(queries, &keys, kv_head, step);
            let left: i32 = step * BN;
            let limit: Tile<i32, { [BM, 1] }> = visible - left.broadcast(shape![BM, 1]);
            let is_visible: Tile<bool, { [BM, BN] }> = lt_tile(across, limit.broadcast(shape![BM, BN]));
            let scores: Tile<f32, { [BM, BN] }> = select(is_visible, scores, nothing);
            let next: (Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, 1] }>, Tile<f32, { [BM, D] }>) =
                attend(scores, factors, &values, kv_head, step, top, total, sum);
            top = next.0;
            total = next.1;
            sum = next.2;
        }
        // A sequence with no keys gets zeros.
        let least: Tile<f32, { [BM, 1] }> = constant(1e-30f32, shape![BM, 1]);
        let one: Tile<f32, { [BM, 1] }> = constant(1.0f32, shape![BM, 1]);
        let share: Tile<f32, { [BM, 1] }> = one / max_tile(total, least);
        let result: Tile<T, { [BM, D] }> = convert_tile(sum * share.broadcast(shape![BM, D]));
        let mut tiles = unsafe { out.partition_full_mut(shape![1, BM, D]) };
        tiles.store(result.reshape(shape![1, BM, D]), [head, own, 0]);
    }
}
