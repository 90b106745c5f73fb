// Answers for the gaps of the thread puzzles. Each heading gives the puzzle, what the answer does, and its outcome:
// `solved`, or else an error and a pattern for its message.

/// rewind | goes by way of an iterator | solved
*o = *x.iter().rev().nth(i).unwrap();

/// rewind | is one off | KernelPanic | the len is 5 but the index is 5|index out of bounds
*o = x[x.len() - i];

/// rewind | takes the local index for the global | Mismatch | 12 of 20 elements of `out` differ
*o = x[x.len() - 1 - thread::threadIdx_x() as usize];

/// rewind | does only the first block | Mismatch | never wrote 12 of 20 elements of `out`, the first being out\[8\]\.$
if thread::blockIdx_x() == 0 { *o = x[x.len() - 1 - i]; }

/// rewind | gives a constant | Mismatch | 5 of 5 elements
*o = 0.0;

/// rewind | adds to the output | Mismatch | is nan where .* reads `out`, which starts as junk
*o += x[x.len() - 1 - i];

/// rewind | reads the output in a way that a NaN would not spoil | Mismatch | reads `out`, which starts as junk
*o = o.max(x[x.len() - 1 - i]);

/// rewind | knows the answer for the size that is drawn | KernelPanic | index out of bounds
*o = x[19 - i];

/// odometer | uses raw indices | solved
let i = (thread::blockIdx_x() * 8 + thread::threadIdx_x()) as usize;
if i < out.len() {
    unsafe { *out.get_unchecked_mut(i) = x[i] - x.get(i.wrapping_sub(1)).copied().unwrap_or(0.0) };
}

/// odometer | has no guard on the left | KernelPanic | index out of bounds(?s:.*)thread \(0, 0, 0\)
if let Some((o, i)) = out.get_mut_indexed() { *o = x[i.get()] - x[i.get() - 1]; }

/// odometer | reads before the guard on the right | KernelPanic | index out of bounds(?s:.*)thread \(5, 0, 0\)
let i = thread::index_1d().get();
let distance = x[i] - if i > 0 { x[i - 1] } else { 0.0 };
if let Some(o) = out.get_mut(thread::index_1d()) { *o = distance; }

/// odometer | guards the first thread of every block | Mismatch | 2 of 20 elements
if let Some((o, i)) = out.get_mut_indexed() {
    *o = x[i.get()] - if thread::threadIdx_x() > 0 { x[i.get() - 1] } else { 0.0 };
}

/// unshuffle | looks for the card that belongs here | solved
if let Some((o, i)) = out.get_mut_indexed() {
    for k in 0..x.len() {
        if home[k] as usize == i.get() { *o = x[k]; }
    }
}

/// unshuffle | gathers | Mismatch | of `out` differ
if let Some((o, i)) = out.get_mut_indexed() { *o = x[home[i.get()] as usize]; }

/// unshuffle | has no guard | KernelPanic | index out of bounds
let i = thread::index_1d().get();
unsafe { *out.get_unchecked_mut(home[i] as usize) = x[i] };

/// unshuffle | takes the local index for the home | DataRace | two threads write `out\[
let i = thread::index_1d().get();
if i < x.len() { unsafe { *out.get_unchecked_mut(home[thread::threadIdx_x() as usize] as usize) = x[i] }; }

/// limiter | gives each thread a run of its own | solved
let share = x.len().div_ceil(threads);
for i in me * share..x.len().min((me + 1) * share) {
    unsafe { *out.get_unchecked_mut(i) = if x[i] > limit { limit } else if x[i] < -limit { -limit } else { x[i] } };
}

/// limiter | has no loop | Mismatch | never wrote 21 of 37
if me < x.len() { unsafe { *out.get_unchecked_mut(me) = x[me].min(limit).max(-limit) }; }

/// limiter | counts on 16 threads | Mismatch | never wrote 24 of 48
let mut i = me;
while i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i].min(limit).max(-limit) }; i += 16; }

/// limiter | clips only from above | Mismatch | of `out` differ
let mut i = me;
while i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i].min(limit) }; i += threads; }

/// limiter | clips only from below | Mismatch | of `out` differ
let mut i = me;
while i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i].max(-limit) }; i += threads; }

/// limiter | writes past the end | MemoryFault | out
for k in 0..x.len().div_ceil(threads) {
    let i = me + k * threads;
    unsafe { *out.get_unchecked_mut(i) = x[i.min(x.len() - 1)].min(limit).max(-limit) };
}

/// limiter | leaves it all to one thread | OverBudget | 11 reads by one thread, where 2 are allowed
if me == 0 {
    for i in 0..x.len() { unsafe { *out.get_unchecked_mut(i) = x[i].min(limit).max(-limit) }; }
}

/// limiter | steps by a block, so that blocks repeat each other | OverBudget | reads by one thread
let mut i = me;
while i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i].min(limit).max(-limit) }; i += 8; }

/// portrait | counts from the end | solved
*o = x[x.len() - (col + 1) * width + row];

/// portrait | transposes | Mismatch | 6 of 6 elements
*o = x[col * width + row];

/// portrait | turns the other way | Mismatch | 6 of 6 elements
*o = x[col * width + width - 1 - row];

/// portrait | takes the height for the width | Mismatch | 3 of 6 elements
*o = x[(height - 1 - col) * height + row];

/// fade | gives each block a run of its own | solved
for k in 0..CHANNELS {
    let i = (me / 32 * CHANNELS + k) * 32 + me % 32;
    if i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i] / frames as f32 * (1 + i / CHANNELS) as f32 }; }
}

/// fade | gives each thread a frame | OverBudget | 80 sectors, where 15 are allowed
if me < frames {
    for i in me * CHANNELS..(me + 1) * CHANNELS {
        unsafe { *out.get_unchecked_mut(i) = x[i] * (me + 1) as f32 / frames as f32 };
    }
}

/// fade | takes the thread for the frame | Mismatch | of 40 elements
let mut i = me;
while i < x.len() { unsafe { *out.get_unchecked_mut(i) = x[i] * (me + 1) as f32 / frames as f32 }; i += threads; }

/// heats | looks only at the lanes in use, and reads its own time twice | solved
if i < x.len() { unsafe { TIMES[t] = x[i] }; }
thread::sync_threads();
if i < x.len() {
    for other in 0..(x.len() - (i - t)).min(8) { place += (unsafe { TIMES[other] } < x[i]) as u32; }
}

/// heats | has no barrier | DataRace | `TIMES\[
let mine = if i < x.len() { x[i] } else { f32::INFINITY };
unsafe { TIMES[t] = mine };
for other in 0..8 { place += (unsafe { TIMES[other] } < mine) as u32; }

/// heats | has its barrier in a branch | BarrierDivergence | barrier
let mine = if i < x.len() { x[i] } else { f32::INFINITY };
unsafe { TIMES[t] = mine };
if t < 4 { thread::sync_threads(); }
for other in 0..8 { place += (unsafe { TIMES[other] } < mine) as u32; }

/// heats | leaves empty lanes unwritten | UninitializedRead | `TIMES\[5\]`
let mine = if i < x.len() { x[i] } else { 0.0 };
if i < x.len() { unsafe { TIMES[t] = mine }; }
thread::sync_threads();
for other in 0..8 { place += (unsafe { TIMES[other] } < mine) as u32; }

/// heats | gives empty lanes a time of zero | Mismatch | 5 of 5 elements
let mine = if i < x.len() { x[i] } else { 0.0 };
unsafe { TIMES[t] = mine };
thread::sync_threads();
for other in 0..8 { place += (unsafe { TIMES[other] } < mine) as u32; }

/// heats | shares nothing | OverBudget | reads of global memory, where 16 are allowed
if i < x.len() {
    for other in i - t..x.len().min(i - t + 8) { place += (x[other] < x[i]) as u32; }
}

/// despike | fills all ten in a loop | solved
let mut k = t;
while k < 10 { unsafe { NEAR[k] = x[((i - t + k).max(1) - 1).min(last)] }; k += 8; }
thread::sync_threads();

/// despike | fetches no neighbours | UninitializedRead | `NEAR\[0\]`
unsafe { NEAR[t + 1] = x[i.min(last)] };
thread::sync_threads();

/// despike | has no barrier | DataRace | `NEAR\[
let mut k = t;
while k < 10 { unsafe { NEAR[k] = x[((i - t + k).max(1) - 1).min(last)] }; k += 8; }

/// despike | pads with zeros | Mismatch | 2 of 5 elements
let mut k = t;
while k < 10 { unsafe { NEAR[k] = x.get((i - t + k).wrapping_sub(1)).copied().unwrap_or(0.0) }; k += 8; }
thread::sync_threads();

/// despike | repeats the ends of each block | Mismatch | of 20 elements
let mut k = t;
while k < 10 { unsafe { NEAR[k] = x[(i - t + k.max(1).min(8) - 1).min(last)] }; k += 8; }
thread::sync_threads();

/// coins | waits before it puts | solved
for _ in 0..rounds {
    thread::sync_threads();
    unsafe { PASSED[t] = mine };
    thread::sync_threads();
    mine = mine.div_ceil(2) + unsafe { PASSED[giver] } / 2;
}

/// coins | has one barrier a round | DataRace | In a loop, one is needed each way round
for _ in 0..rounds {
    unsafe { PASSED[t] = mine / 2 };
    thread::sync_threads();
    mine = mine - mine / 2 + unsafe { PASSED[giver] };
}

/// coins | loses the odd coin | Mismatch | of 5 elements
for _ in 0..rounds {
    unsafe { PASSED[t] = mine / 2 };
    thread::sync_threads();
    mine = mine / 2 + unsafe { PASSED[giver] };
    thread::sync_threads();
}

/// cheapest | shuffles | solved
let lowest = cuda_device::warp::reduce_min_f32(if i < x.len() { x[i] } else { f32::MAX });
if t == 0 { unsafe { BEST[0] = lowest }; }

/// cheapest | pairs neighbours first | solved
unsafe { BEST[t] = x[i.min(x.len() - 1)] };
thread::sync_threads();
for step in 0..5 {
    if t % (2 << step) == 0 { unsafe { BEST[t] = BEST[t].min(BEST[t + (1 << step)]) }; }
    thread::sync_threads();
}

/// cheapest | pads with zeros | Mismatch | which is 0.0 where
unsafe { BEST[t] = if i < x.len() { x[i] } else { 0.0 } };
for step in 0..5 {
    thread::sync_threads();
    if t < 16 >> step { unsafe { BEST[t] = BEST[t].min(BEST[t + (16 >> step)]) }; }
}

/// cheapest | has no barrier between steps | DataRace | `BEST\[
unsafe { BEST[t] = x[i.min(x.len() - 1)] };
thread::sync_threads();
for step in 0..5 {
    if t < 16 >> step { unsafe { BEST[t] = BEST[t].min(BEST[t + (16 >> step)]) }; }
}

/// cheapest | misses the last shop of each block | Mismatch | of `out` differ
let lowest = cuda_device::warp::reduce_min_f32(if i < x.len() && t < 31 { x[i] } else { f32::MAX });
if t == 0 { unsafe { BEST[0] = lowest }; }

/// cheapest | leaves it all to one thread | OverBudget | reads by one thread, where 16 are allowed
unsafe { BEST[t] = x[i.min(x.len() - 1)] };
thread::sync_threads();
if t == 0 {
    for k in 1..32 { unsafe { BEST[0] = BEST[0].min(BEST[k]) }; }
}

/// election | gives each candidate a thread | solved
let me = thread::index_1d().get();
if me < out.len() {
    let mut count = out[me].load(Relaxed);
    for k in 0..x.len() { count += (x[k] as usize == me) as u32; }
    out[me].store(count, Relaxed);
}

/// election | loads and then stores | Mismatch | of 4 elements
let i = thread::index_1d().get();
if i < x.len() { out[x[i] as usize].store(out[x[i] as usize].load(Relaxed) + 1, Relaxed); }

/// election | has no guard | KernelPanic | index out of bounds
out[x[thread::index_1d().get()] as usize].fetch_add(1, Relaxed);

/// election | takes the local index for the global | Mismatch | of 4 elements
if thread::index_1d().get() < x.len() { out[x[thread::threadIdx_x() as usize] as usize].fetch_add(1, Relaxed); }

/// speeding | sums by shuffles, and skips a zero | solved
let mut count = (i < x.len() && x[i] > limit) as u32;
for step in 0..5 { count += warp::shuffle_xor(count, 1 << step); }
if lane == 31 && count > 0 { out[0].fetch_add(count, Relaxed); }

/// speeding | leaves before the shuffles | BarrierDivergence | needs lane 21, which has left the kernel
if i >= x.len() { return; }
let mut count = (x[i] > limit) as u32;
for step in 0..5 { count += warp::shuffle_xor(count, 1 << step); }
if lane == 0 { out[0].fetch_add(count, Relaxed); }

/// speeding | has an atomic for each car | OverBudget | 13 atomics on global memory, where 2 are allowed
if i < x.len() && x[i] > limit { out[0].fetch_add(1, Relaxed); }

/// speeding | adds only the first warp of a block | Mismatch | 1 of 1 elements
let count = warp::ballot(i < x.len() && x[i] > limit).count_ones();
if thread::threadIdx_x() == 0 { out[0].fetch_add(count, Relaxed); }

/// speeding | leaves before the ballot | solved
if i >= x.len() { return; }
let count = warp::ballot(x[i] > limit).count_ones();
if lane == 0 { out[0].fetch_add(count, Relaxed); }

/// speeding | counts a car at the limit | Mismatch | which is 114 where 113
let count = warp::ballot(i < x.len() && x[i] >= limit).count_ones();
if lane == 0 { out[0].fetch_add(count, Relaxed); }

/// speeding | leaves it all to lane 0 | OverBudget | reads by one thread, where 8 are allowed
if lane == 0 {
    let mut count = 0;
    for k in i..x.len().min(i + 32) { count += (x[k] > limit) as u32; }
    out[0].fetch_add(count, Relaxed);
}

/// pivot | swizzles | solved
unsafe { PATCH[down * 32 + (across ^ down)] = value };
thread::sync_threads();
value = unsafe { PATCH[across * 32 + (across ^ down)] };

/// pivot | has rows of 32 | OverBudget | bank conflicts, where 0 are allowed
unsafe { PATCH[down * 32 + across] = value };
thread::sync_threads();
value = unsafe { PATCH[across * 32 + down] };

/// pivot | has no barrier | DataRace | `PATCH\[
unsafe { PATCH[down * 33 + across] = value };
value = unsafe { PATCH[across * 33 + down] };

/// pivot | does not swap | Mismatch | of 540 elements
unsafe { PATCH[down * 33 + across] = value };
thread::sync_threads();
value = unsafe { PATCH[down * 33 + across] };

/// pivot | reads down a column of global memory | OverBudget | sectors, where 320 are allowed
if left + down < width && top + across < height { value = x[(top + across) * width + left + down]; }

/// menu | reads the table along its rows | Mismatch | elements of `out` differ
let at = |row: usize| 8 * row.min(dishes - 1) + lane % 4 * 2;
let a = [top + lane / 4, top + lane / 4 + 8].map(|row| pack(x[at(row)], x[at(row) + 1]));
sums = unsafe { mma_m16n8k8_f32_f16(sums, a, pack(table[2 * lane], table[2 * lane + 1])) }

/// menu | lets the lanes past the edge leave | BarrierDivergence | needs all 32 threads of its warp, and thread 20 does not
let (row, k) = (top + lane / 4, lane % 4 * 2);
if row >= dishes { return; }
let a = [row, (row + 8).min(dishes - 1)].map(|row| pack(x[8 * row + k], x[8 * row + k + 1]));
sums = unsafe { mma_m16n8k8_f32_f16(sums, a, pack(table[8 * k + lane / 4], table[8 * k + 8 + lane / 4])) }

/// menu | does without the tensor cores | OverBudget | reads by one thread
for i in 0..4 {
    let (row, col) = ((top + lane / 4 + i / 2 * 8).min(dishes - 1), lane % 4 * 2 + i % 2);
    for k in 0..8 { sums[i] += x[8 * row + k] as f32 * table[8 * k + col] as f32; }
}

/// league | fetches after its only barrier | solved
unsafe { cp_async_wait_group(0) };
thread::sync_threads();
fetch(round + 1);
points += (0..8).filter(|&rival| score(round, t) > score(round, rival)).count() as u32

/// league | takes a barrier for a wait | DataRace | cp.async
fetch(round + 1);
thread::sync_threads();
for rival in 0..8 { points += (score(round, t) > score(round, rival)) as u32; }
thread::sync_threads()

/// league | waits after the barrier | DataRace | STAGES
fetch(round + 1);
thread::sync_threads();
unsafe { cp_async_wait_group(1) };
for rival in 0..8 { points += (score(round, t) > score(round, rival)) as u32; }
thread::sync_threads()

/// league | refills a stage that is being read | DataRace | overwrites
fetch(round + 1);
unsafe { cp_async_wait_group(1) };
thread::sync_threads();
for rival in 0..8 { points += (score(round, t) > score(round, rival)) as u32; }

/// league | does without the copies | OverBudget | ordinary reads of global memory
unsafe { cp_async_wait_group(0) };
for rival in 0..8 { points += (x[round * players + i] > x[round * players + i - t + rival]) as u32; }

/// potluck | waits only for its own block | DataRace | BROUGHT
thread::sync_threads();
for k in 0..16 { total += unsafe { dsmem_read_u32(&raw const BROUGHT[k % 8], k as u32 / 8) }; }
cluster_sync()

/// potluck | leaves while the other block reads | MemoryFault | exit
cluster_sync();
for k in 0..16 { total += unsafe { dsmem_read_u32(&raw const BROUGHT[k % 8], k as u32 / 8) }; }

/// potluck | reads the other block's inputs again | OverBudget | reads of global memory
total = x.iter().skip(i / 16 * 16).take(16).sum()
