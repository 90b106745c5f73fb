constexpr int ROWS = 8;

extern "C" __global__ void stencil(const float* __restrict__ x, unsigned rows, float* out, unsigned cols) {
    unsigned top = (blockIdx.y * blockDim.y + threadIdx.y) * ROWS, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (top >= rows || col >= cols) return;
    auto flat = [=](unsigned row, unsigned col) { return (size_t)min(row, rows - 1) * cols + col; };
    unsigned left = max(col, 1) - 1, right = min(col + 1, cols - 1);
    float up = x[flat(max(top, 1) - 1, col)], here = x[flat(top, col)], means[ROWS];
    for (int n = 0; n < ROWS; n++) {
        float down = x[flat(top + n + 1, col)];
        means[n] = 0.2f * (here + up + down + x[flat(top + n, left)] + x[flat(top + n, right)]);
        up = here, here = down;
    }
    for (int n = 0; n < ROWS; n++)
        if (top + n < rows) out[flat(top + n, col)] = means[n];
}
