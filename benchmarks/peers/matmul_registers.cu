constexpr int TALL = 64 * DOWN, WIDE = 64 * ACROSS, PITCH = TALL + 4;
constexpr int FROM_A = TALL * DEPTH / 1024, FROM_B = WIDE * DEPTH / 1024;

struct Padded {
    const float* __restrict__ elements;
    unsigned rows, cols;

    __device__ float4 quad(unsigned row, unsigned col) const {
        size_t quads = cols % 4 == 0 && (size_t)elements % 16 == 0 ? (size_t)rows * cols / 4 : 0;
        size_t at = (size_t)row * (cols / 4) + col / 4;
        if (at < quads && col < cols) return __ldg((const float4*)elements + at);
        auto one = [=](unsigned col) { return row < rows && col < cols ? elements[(size_t)row * cols + col] : 0.0f; };
        return {one(col), one(col + 1), one(col + 2), one(col + 3)};
    }
};

extern "C" __global__ void __launch_bounds__(256, BLOCKS) matmul_registers(
    const float* __restrict__ pa, const float* __restrict__ pb, unsigned rows, unsigned inner, unsigned cols, float* c
) {
    __shared__ __align__(16) float A[2 * DEPTH * PITCH], B[2 * DEPTH * WIDE];
    Padded a{pa, rows, inner}, b{pb, inner, cols};
    unsigned t = threadIdx.x, top = blockIdx.y * TALL, left = blockIdx.x * WIDE;
    unsigned a_row = t / (DEPTH / 4), a_col = t % (DEPTH / 4) * 4, b_row = t / (WIDE / 4), b_col = t % (WIDE / 4) * 4;
    unsigned down = 4 * (t / 64 * 4 + t % 32 / 8), across = 4 * (t / 32 % 2 * 8 + t % 8);
    float sums[4 * DOWN][4 * ACROSS] = {};
    float4 next_a[FROM_A], next_b[FROM_B];
    for (unsigned stage = 0, fetched = 0;;) {
        for (int n = 0; n < FROM_A; n++) next_a[n] = a.quad(top + n * (1024 / DEPTH) + a_row, fetched + a_col);
        for (int n = 0; n < FROM_B; n++) next_b[n] = b.quad(fetched + n * (1024 / WIDE) + b_row, left + b_col);
        if (fetched > 0) {
#pragma unroll
            for (int k = 0; k < DEPTH; k++) {
                float4 column[DOWN], row[ACROSS];
                for (int i = 0; i < DOWN; i++) column[i] = *(float4*)(A + (stage + k) * PITCH + down + i * 64);
                for (int j = 0; j < ACROSS; j++) row[j] = *(float4*)(B + (stage + k) * WIDE + across + j * 64);
#pragma unroll
                for (int n = 0; n < 16 * DOWN * ACROSS; n++) {
                    int i = n / (4 * ACROSS), j = n % (4 * ACROSS);
                    sums[i][j] += ((float*)column)[i] * ((float*)row)[j];
                }
            }
        }
        if (fetched >= inner) break;
        stage ^= DEPTH, fetched += DEPTH;
        for (int n = 0; n < FROM_A; n++) {
            float* to = A + (stage + a_col) * PITCH + n * (1024 / DEPTH) + a_row;
            to[0] = next_a[n].x, to[PITCH] = next_a[n].y, to[2 * PITCH] = next_a[n].z, to[3 * PITCH] = next_a[n].w;
        }
        for (int n = 0; n < FROM_B; n++) *(float4*)(B + (stage + n * (1024 / WIDE) + b_row) * WIDE + b_col) = next_b[n];
        __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < 16 * DOWN * ACROSS; n++) {
        int i = n / (4 * ACROSS), j = n % (4 * ACROSS);
        unsigned row = top + down + i / 4 * 64 + i % 4, col = left + across + j / 4 * 64 + j % 4;
        if (row < rows && col < cols) c[(size_t)row * cols + col] = sums[i][j];
    }
}
