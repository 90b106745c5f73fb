// The microbenchmarks of calibrate.py. Each keeps one unit of the GPU busy, or waits for one thing at a time.

typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL extern "C" __global__ void
#define UNROLL _Pragma("unroll")
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__device__ u32 scramble(u32 x) {
    x *= 0x9E3779B1u;
    return (x ^ x >> 15) * 0x85EBCA6Bu >> 4;
}

KERNEL nothing() {}

KERNEL spin(u32 cycles) {
    for (u64 start = clock64(); clock64() - start < cycles;) {}
}

KERNEL copy_one(const u32 *x, u32 *out) { out[THREAD] = x[THREAD]; }

// A round is 128 instructions: in 8 independent chains for the rate, and in one chain for the latency.
#define CHAINS(NAME, COUNT, TYPE, STEP)                                    \
    KERNEL NAME(u32 rounds, u32 *out) {                                    \
        TYPE values[COUNT], y = rounds + threadIdx.x, z = rounds, sum = 0; \
        UNROLL for (int i = 0; i < COUNT; i++) values[i] = y + i;          \
        _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) { \
            UNROLL for (int i = 0; i < 128; i++) {                         \
                TYPE &x = values[i % COUNT];                               \
                STEP;                                                      \
            }                                                              \
        }                                                                  \
        UNROLL for (int i = 0; i < COUNT; i++) sum += values[i];           \
        if (sum == (TYPE)12345) *out = 1;                                  \
    }
#define PIPE(NAME, TYPE, STEP) CHAINS(NAME##_rate, 8, TYPE, STEP) CHAINS(NAME##_latency, 1, TYPE, STEP)

PIPE(f32, float, x = fmaf(x, y, y))
PIPE(f64, double, x = fma(x, y, y))
PIPE(f16, u32, asm volatile("fma.rn.f16x2 %0, %0, %1, %1;" : "+r"(x) : "r"(y)))
PIPE(integer, u32, asm volatile("shf.l.wrap.b32 %0, %0, %1, %0;" : "+r"(x) : "r"(y)))
PIPE(multiply, u32, x = x * x + y)
PIPE(special, float, asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)))
PIPE(shuffle, u32, x = __shfl_sync(~0u, x, y))
PIPE(barrier, u32, __syncthreads())

#define MMA(NAME, COUNT)                                                                                        \
    KERNEL NAME(u32 rounds, u32 *out) {                                                                         \
        float c[COUNT][4] = {};                                                                                 \
        u32 a = scramble(THREAD) & 0xB3FFB3FF, b = scramble(a) & 0xB3FFB3FF;                                    \
        UNROLL for (int i = 0; i < COUNT; i++) c[i][0] = i;                                                     \
        _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) {                                      \
            UNROLL for (int i = 0; i < 128; i++) {                                                              \
                float *d = c[i % COUNT];                                                                        \
                asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, "             \
                             "{%4, %5, %4, %5}, {%5, %4}, {%0, %1, %2, %3};"                                    \
                             : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "r"(b));                \
            }                                                                                                   \
        }                                                                                                       \
        UNROLL for (int i = 0; i < COUNT; i++) if (c[i][0] + c[i][1] + c[i][2] + c[i][3] == 12345.f) *out = 1;  \
    }
MMA(mma_rate, 8)

// In each of the next kernels a round is 32 accesses, and lanes are `stride` words apart.
#define SHARED(NAME, STEP)                                                       \
    KERNEL NAME(u32 rounds, u32 stride, u32 *out) {                              \
        __shared__ __align__(16) u32 table[4096];                                \
        for (int i = threadIdx.x; i < 4096; i += blockDim.x) table[i] = 0;       \
        __syncthreads();                                                         \
        u32 at = threadIdx.x % 32 * stride, sum = 0;                             \
        _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) {       \
            UNROLL for (int i = 0; i < 32; i++) { STEP; }                        \
        }                                                                        \
        if (sum + at == 12345) *out = table[0];                                  \
    }
SHARED(shared_rate, sum ^= ((volatile u32 *)table)[at + 32 * i])
SHARED(shared_latency, at = table[at])

KERNEL l1_rate(u32 rounds, u32 stride, const u32 *x, u32 *out) {
    u32 sum = 0;
    _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) {
        const u32 *from = x + threadIdx.x % 32 * stride + round % 2 * 32;
        UNROLL for (int i = 0; i < 32; i++) sum ^= __ldca(from + 64 * i);
    }
    if (sum == 12345) *out = 1;
}

KERNEL chase(u32 steps, const u32 *next, u32 *out) {
    u32 at = 0;
    for (u32 step = 0; step < steps; step++) at = next[at];
    *out = at;
}

// The grid reads `mask + 1` quads over and over, past the L1 cache, with four loads in flight for each thread.
KERNEL read_quads(u32 rounds, u32 mask, const uint4 *x, u32 *out) {
    u32 sum = 0, at = THREAD, step = gridDim.x * blockDim.x;
    _Pragma("unroll 4") for (u32 round = 0; round < rounds; round++, at += step) {
        uint4 quad = __ldcg(x + at % (mask + 1));
        sum ^= quad.x ^ quad.y ^ quad.z ^ quad.w;
    }
    if (sum == 12345) *out = 1;
}

// One load in flight for each thread, so that the bytes in flight are known.
KERNEL read_in_turn(u32 rounds, const u32 *zeros, u32 *out) {
    u32 at = THREAD, step = gridDim.x * blockDim.x;
    _Pragma("unroll 1") for (u32 round = 0; round < rounds; round++) at += step + zeros[at];
    if (at == 12345) *out = 1;
}

KERNEL write_quads(u32 mask, uint4 *out) { out[THREAD & mask] = make_uint4(1, 2, 3, THREAD); }

KERNEL copy_quads(const uint4 *x, uint4 *out) { out[THREAD] = x[THREAD]; }

// In each of the next kernels a thread makes 8 accesses. A `stride` of 0 scatters them at random.
#define SCATTERED(NAME, STEP)                                                  \
    KERNEL NAME(u32 stride, u32 mask, u32 *x, u32 *out) {                      \
        u32 sum = 0;                                                           \
        UNROLL for (u32 i = 0; i < 8; i++) {                                   \
            u32 turn = THREAD + i * gridDim.x * blockDim.x;                    \
            u32 *word = x + ((stride ? turn * stride : scramble(turn)) & mask); \
            STEP;                                                              \
        }                                                                      \
        if (sum == 12345) *out = 1;                                            \
    }
SCATTERED(read_words, sum ^= __ldcg(word))
SCATTERED(write_words, __stcg(word, turn))
SCATTERED(add_words, atomicAdd(word, turn))
SCATTERED(add_floats, atomicAdd((float *)word, 1.f))
