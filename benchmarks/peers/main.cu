
#include <cstdio>

int main() {
    const size_t n = 1000;
    float *x, *y, *out, last;
    cudaMalloc(&x, 4 * n), cudaMalloc(&y, 4 * n), cudaMalloc(&out, 4 * n);
    saxpy<<<4, 256>>>(2, x, y, out, n);
    if (cudaMemcpy(&last, out + n - 1, 4, cudaMemcpyDeviceToHost)) return 1;
    printf("%f\n", last);
}
