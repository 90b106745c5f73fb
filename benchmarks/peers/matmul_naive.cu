extern "C" __global__ void matmul_naive(const float* __restrict__ a, const float* __restrict__ b, unsigned inner, float* c, unsigned rows, unsigned cols) {
    size_t row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows || col >= cols) return;
    float sum = 0;
    for (size_t k = 0; k < inner; k++) sum += a[row * inner + k] * b[k * cols + col];
    c[row * cols + col] = sum;
}
