extern "C" __global__ void mandelbrot(float re, float im, float span, unsigned limit, unsigned* steps, unsigned side) {
    unsigned row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= side || col >= side) return;
    re += (col - 0.5f * side) * (span / side);
    im += (row - 0.5f * side) * (span / side);
    float x = 0, y = 0;
    unsigned count = 0;
    for (; count < limit && x * x + y * y <= 4; count++) {
        float next = x * x - y * y + re;
        y = 2 * x * y + im;
        x = next;
    }
    steps[(size_t)row * side + col] = count;
}
