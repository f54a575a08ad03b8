// Naming an instance from Go, such as "vector_add<float>", generates it.
template <class T>
__global__ void vector_add(T* sum, const T* a, const T* b, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum[i] = a[i] + b[i];
}
