extern "C" __global__ void stencil(const float* __restrict__ x, unsigned rows, float* out, unsigned cols) {
    unsigned row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows || col >= cols) return;
    auto at = [=](unsigned row, unsigned col) { return x[(size_t)row * cols + col]; };
    unsigned up = max(row, 1) - 1, down = min(row + 1, rows - 1), left = max(col, 1) - 1, right = min(col + 1, cols - 1);
    out[(size_t)row * cols + col] = 0.2f * (at(row, col) + at(up, col) + at(down, col) + at(row, left) + at(row, right));
}
