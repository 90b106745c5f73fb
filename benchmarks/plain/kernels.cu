// The twins of kernels.rs, as a newcomer to CUDA C++ writes them. Each takes the output's length last.
#define KERNEL extern "C" __global__ void
#define THREAD                                   \
  int i = blockIdx.x * blockDim.x + threadIdx.x; \
  if (i >= len) return

KERNEL matmul(int n, const float* a, const float* b, float* out, int len) {
  THREAD;
  int row = i / n, col = i % n;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + col];
  out[i] = sum;
}

KERNEL matmul_tiled(int n, const float* a, const float* b, float* out, int len) {
  __shared__ float A[256], B[256];
  int t = threadIdx.x, block = blockIdx.x, y = t / 16, x = t % 16;
  int row = block / (n / 16) * 16 + y, col = block % (n / 16) * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    A[t] = a[row * n + start + x];
    B[t] = b[(start + y) * n + col];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += A[y * 16 + k] * B[k * 16 + x];
    __syncthreads();
  }
  THREAD;
  out[i] = sum;
}

KERNEL triangular(int n, const float* a, const float* x, float* out, int len) {
  THREAD;
  int batch = i / n, row = i % n;
  float sum = 0;
  for (int k = 0; k <= row; k++) sum += a[k * n + row] * x[batch * n + k];
  out[i] = sum;
}

KERNEL convolve_clamped(int w, int h, int r, const float* x, const float* f, float* out, int len) {
  THREAD;
  int px = i % w, py = i / w;
  float sum = 0;
  for (int dy = -r; dy <= r; dy++)
    for (int dx = -r; dx <= r; dx++) {
      int xx = min(max(px + dx, 0), w - 1), yy = min(max(py + dy, 0), h - 1);
      sum += x[yy * w + xx] * f[(dy + r) * (2 * r + 1) + dx + r];
    }
  out[i] = sum;
}

KERNEL box_blur(int w, int h, int r, const float* x, float* out, int len) {
  THREAD;
  int px = i % w, py = i / w, count = 0;
  float sum = 0;
  for (int y = py - r; y <= py + r; y++)
    for (int xx = px - r; xx <= px + r; xx++)
      if (xx >= 0 && xx < w && y >= 0 && y < h) {
        sum += x[y * w + xx];
        count++;
      }
  out[i] = sum / count;
}

KERNEL convolve_5x5(int w, int h, const float* x, const float* f, float* out, int len) {
  THREAD;
  int px = i % w, py = i / w;
  float sum = 0;
  if (px + 4 < w && py + 4 < h)
    for (int dy = 0; dy < 5; dy++)
      for (int dx = 0; dx < 5; dx++) sum += x[(py + dy) * w + px + dx] * f[dy * 5 + dx];
  out[i] = sum;
}

KERNEL conv_layer(int side, int channels, const float* x, const float* f, float* out, int len) {
  THREAD;
  int padded = side + 2, px = i % side, py = i / side % side, filter = i / (side * side);
  float sum = 0;
  for (int c = 0; c < channels; c++)
    for (int dy = 0; dy < 3; dy++)
      for (int dx = 0; dx < 3; dx++)
        sum += x[(c * padded + py + dy) * padded + px + dx] * f[((filter * channels + c) * 3 + dy) * 3 + dx];
  out[i] = fmaxf(sum, 0);
}

KERNEL fir(const float* x, const float* taps, int count, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int k = 0; k < count; k++)
    if (i >= k) sum += taps[k] * x[i - k];
  out[i] = sum;
}

KERNEL circular(int n, int count, const float* x, const float* taps, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int k = 0; k < count; k++) sum += taps[k] * x[(i + k) % n];
  out[i] = sum;
}

KERNEL heat_3d(int n, const float* x, float* out, int len) {
  THREAD;
  int px = i % n, py = i / n % n, pz = i / (n * n);
  if (px > 0 && px < n - 1 && py > 0 && py < n - 1 && pz > 0 && pz < n - 1)
    out[i] = 0.1f * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n] + x[i - n * n] + x[i + n * n]) + 0.4f * x[i];
  else
    out[i] = x[i];
}

KERNEL laplace(int w, int h, const float* x, float* out, int len) {
  THREAD;
  int px = i % w, py = i / w;
  float sum = -4 * x[i];
  if (px > 0) sum += x[i - 1];
  if (px + 1 < w) sum += x[i + 1];
  if (py > 0) sum += x[i - w];
  if (py + 1 < h) sum += x[i + w];
  out[i] = sum;
}

KERNEL life(int w, int h, const unsigned* cells, unsigned* out, int len) {
  THREAD;
  int px = i % w, py = i / w, neighbours = 0;
  for (int dy = -1; dy <= 1; dy++)
    for (int dx = -1; dx <= 1; dx++)
      if (dx != 0 || dy != 0) neighbours += cells[(py + dy + h) % h * w + (px + dx + w) % w];
  out[i] = neighbours == 3 || (neighbours == 2 && cells[py * w + px] == 1);
}

KERNEL max_pool(int w, int size, const float* x, float* out, int len) {
  THREAD;
  int px = i % (w / size), py = i / (w / size);
  float best = -3.4028235e38f;
  for (int dy = 0; dy < size; dy++)
    for (int dx = 0; dx < size; dx++) best = fmaxf(best, x[(py * size + dy) * w + px * size + dx]);
  out[i] = best;
}

KERNEL spmv(const unsigned* start, const unsigned* col, const float* val, const float* x, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int k = start[i]; k < start[i + 1]; k++) sum += val[k] * x[col[k]];
  out[i] = sum;
}

KERNEL spmv_padded(int rows, int width, const int* col, const float* val, const float* x, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int k = 0; k < width; k++) {
    int j = col[k * rows + i];
    if (j >= 0) sum += val[k * rows + i] * x[j];
  }
  out[i] = sum;
}

KERNEL embedding_bag(int bag, int width, const int* ids, const float* table, float* out, int len) {
  THREAD;
  int row = i / width, col = i % width;
  float sum = 0;
  for (int k = 0; k < bag; k++) sum += table[ids[row * bag + k] * width + col];
  out[i] = sum;
}

KERNEL mesh_average(const int* corners, const float* x, float* out, int len) {
  THREAD;
  out[i] = 0.25f * (x[corners[4 * i]] + x[corners[4 * i + 1]] + x[corners[4 * i + 2]] + x[corners[4 * i + 3]]);
}

KERNEL column_variance(int rows, int cols, const float* x, float* out, int len) {
  THREAD;
  float mean = 0, squares = 0;
  for (int row = 0; row < rows; row++) mean += x[row * cols + i];
  mean /= rows;
  for (int row = rows - 1; row >= 0; row--) {
    float deviation = x[row * cols + i] - mean;
    squares += deviation * deviation;
  }
  out[i] = squares / rows;
}

KERNEL strided_dot(int n, const float* x, const float* y, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int k = i; k < n; k += len) sum += x[k] * y[k];
  out[i] = sum;
}

KERNEL lane_sums(int width, const float* x, float* out, int len) {
  THREAD;
  int row = i / 32, lane = i % 32;
  float sum = 0;
  for (int k = lane; k < width; k += 32) sum += x[row * width + k];
  out[i] = sum;
}

KERNEL histogram(int n, const unsigned* x, unsigned* bins, int len) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[x[i]], 1);
}

KERNEL nearest(int n, int count, int dims, const float* points, const float* centres, unsigned* out, int len) {
  THREAD;
  int best = 0;
  float shortest = 3.4028235e38f;
  for (int c = 0; c < count; c++) {
    float distance = 0;
    for (int d = 0; d < dims; d++) {
      float difference = points[d * n + i] - centres[c * dims + d];
      distance += difference * difference;
    }
    if (distance < shortest) best = c, shortest = distance;
  }
  out[i] = best;
}

KERNEL potential(int n, const float* bodies, float* out, int len) {
  THREAD;
  float sum = 0;
  for (int j = 0; j < n; j++) {
    float dx = bodies[3 * j] - bodies[3 * i];
    float dy = bodies[3 * j + 1] - bodies[3 * i + 1];
    float dz = bodies[3 * j + 2] - bodies[3 * i + 2];
    sum += 1 / sqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
  }
  out[i] = sum;
}

KERNEL polynomial(int degree, const float* factors, const float* x, float* out, int len) {
  THREAD;
  float value = 0;
  for (int power = degree; power >= 0; power--) value = value * x[i] + factors[power];
  out[i] = value;
}

KERNEL binary_search(int n, const float* sorted, const float* keys, unsigned* out, int len) {
  THREAD;
  int low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < keys[i])
      low = middle + 1;
    else
      high = middle;
  }
  out[i] = low;
}

KERNEL match_length(int longest, const unsigned char* text, const unsigned char* pattern, unsigned* out, int len) {
  THREAD;
  int length = 0;
  while (length < longest && text[i + length] == pattern[length]) length++;
  out[i] = length;
}
