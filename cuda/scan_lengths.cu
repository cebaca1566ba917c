// Lengths to offsets. Alone in its file, as CUB is slow to compile.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "cuda/kernels.h"

namespace tbe::cuda {
namespace {

struct ReadLength {
  __host__ __device__ uint32_t operator()(int bag) const {
    if (bag >= shape.bags) return 0;
    const int64_t length = lengths[bag];
    return IsBadLength(shape, length) ? 0 : static_cast<uint32_t>(length);
  }

  RequestShape shape;
  IndexSpan lengths;
};

struct SaturatingAdd {
  __host__ __device__ uint32_t operator()(uint32_t a, uint32_t b) const {
    return a + b < a ? kLengthSumCap : a + b;
  }
};

}  // namespace

cudaError_t ScanLengths(void* temp, size_t& temp_bytes, const RequestShape& shape,
                        const IndexSpan& lengths, uint32_t* offsets, cudaStream_t stream) {
  cudaGetLastError();  // CUB would report an error that the caller has long dealt with as its own
  const auto input = thrust::make_transform_iterator(thrust::make_counting_iterator(0),
                                                     ReadLength{shape, lengths});
  return cub::DeviceScan::ExclusiveScan(temp, temp_bytes, input, offsets, SaturatingAdd(),
                                        uint32_t{0}, shape.bags + 1, stream);
}

}  // namespace tbe::cuda
