constexpr int TILE = 64 * Q, DEPTH = 16 / Q, PITCH = TILE + 4;

struct Padded {
    const float* __restrict__ elements;
    size_t length, cols;

    __device__ float4 quad(size_t start, size_t col) const {
        size_t quads = cols % 4 == 0 && (size_t)elements % 16 == 0 ? length / 4 : 0, at = (start + col) / 4;
        if (at < quads && col < cols) return __ldg((const float4*)elements + at);
        auto one = [=](size_t col) { return col < cols && start + col < length ? elements[start + col] : 0.0f; };
        return {one(col), one(col + 1), one(col + 2), one(col + 3)};
    }
};

extern "C" __global__ void __launch_bounds__(256, 2)
matmul_registers(const float* __restrict__ pa, const float* __restrict__ pb, size_t rows, size_t inner, size_t cols, float* c) {
    __shared__ __align__(16) float A[2 * DEPTH * PITCH], B[2 * DEPTH * TILE];
    Padded a{pa, rows * inner, inner}, b{pb, inner * cols, cols};
    unsigned t = threadIdx.x, a_row = t / (DEPTH / 4), a_col = t % (DEPTH / 4) * 4, b_row = t / (TILE / 4), b_col = t % (TILE / 4) * 4;
    unsigned down = 4 * (t / 64 * 4 + t % 32 / 8), across = 4 * (t / 32 % 2 * 8 + t % 8), stage = 0;
    size_t top = (size_t)blockIdx.y * TILE, left = (size_t)blockIdx.x * TILE, a_start = (top + a_row) * inner, b_start = b_row * cols;
    float4 next_a = a.quad(a_start, a_col), next_b = b.quad(b_start, left + b_col);
    float sums[4 * Q][4 * Q] = {};
    for (size_t done = 0; done < inner; stage ^= DEPTH) {
        float* to = A + (stage + a_col) * PITCH + a_row;
        to[0] = next_a.x, to[PITCH] = next_a.y, to[2 * PITCH] = next_a.z, to[3 * PITCH] = next_a.w;
        *(float4*)(B + (stage + b_row) * TILE + b_col) = next_b;
        __syncthreads();
        done += DEPTH, b_start += DEPTH * cols;
        next_a = a.quad(a_start, done + a_col), next_b = b.quad(b_start, left + b_col);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            float4 column[Q], row[Q];
            for (int q = 0; q < Q; q++) {
                column[q] = *(float4*)(A + (stage + k) * PITCH + down + q * 64);
                row[q] = *(float4*)(B + (stage + k) * TILE + across + q * 64);
            }
#pragma unroll
            for (int n = 0; n < 16 * Q * Q; n++) sums[n / (4 * Q)][n % (4 * Q)] += ((float*)column)[n / (4 * Q)] * ((float*)row)[n % (4 * Q)];
        }
    }
#pragma unroll
    for (int n = 0; n < 16 * Q * Q; n++) {
        int i = n / (4 * Q), j = n % (4 * Q);
        size_t row = top + down + i / 4 * 64 + i % 4, col = left + across + j / 4 * 64 + j % 4;
        if (row < rows && col < cols) c[row * cols + col] = sums[i][j];
    }
}
