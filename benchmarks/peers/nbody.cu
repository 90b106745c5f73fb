extern "C" __global__ void __launch_bounds__(256) nbody(const float4* __restrict__ bodies, float softening, float3* pulls, size_t n) {
    __shared__ float4 near[256];
    auto body = [=](size_t i) { return i < n ? bodies[i] : float4{}; };
    size_t i = (size_t)blockIdx.x * 256 + threadIdx.x;
    float4 own = body(i);
    float3 pull{};
    for (size_t start = 0; start < n; start += 256) {
        near[threadIdx.x] = body(start + threadIdx.x);
        __syncthreads();
#pragma unroll 8
        for (int j = 0; j < 256; j++) {
            float4 other = near[j];
            float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
            float squared = dx * dx + (dy * dy + (dz * dz + softening));
            float strength = other.w / (squared * sqrtf(squared));
            pull = {pull.x + dx * strength, pull.y + dy * strength, pull.z + dz * strength};
        }
        __syncthreads();
    }
    if (i < n) pulls[i] = pull;
}
