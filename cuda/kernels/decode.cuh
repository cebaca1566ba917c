// Reading rows: the only device code that knows one format from another.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/kernels/load.cuh"
#include "cuda/kernels/row_shape.h"

namespace tbe::cuda {

__device__ inline float2 HalvesToFloats(uint32_t word) {
  return __half22float2(reinterpret_cast<const __half2&>(word));
}

// The parts of a row of one format.
template <RowFormat kRowFormat, bool kHasWholeOctets>
struct Decoder {
  static constexpr RowFormat kFormat = kRowFormat;
  static constexpr bool kWholeOctets = kHasWholeOctets;
  static constexpr int kBits = TraitsOf(kFormat).bits;
  static constexpr int kHeaderBytes = TraitsOf(kFormat).header_bytes;
  static constexpr bool kInteger = IsInteger(kFormat);

  // Where an octet begins in its row.
  __device__ static int Offset(int octet) { return kHeaderBytes + octet * OctetBytes(kFormat); }

  // Tells the rows whose loads stay inside their table. The others are read in Finish.
  class Loadable {
   public:
    __device__ explicit Loadable(const RowShape& shape)
        : first_(shape.begin + RowShape::kMargin), bytes_(shape.inner_bytes) {}

    __device__ bool operator()(const uint8_t* row) const {
      return kWholeOctets || static_cast<uint64_t>(row - first_) < bytes_;
    }

   private:
    const uint8_t* first_;
    uint64_t bytes_;
  };

  template <int kBytes>
  using Bytes =
      std::conditional_t<kWholeOctets || kBytes == 0, AlignedBytes<kBytes, LoadAlignment(kFormat)>,
                         UnalignedBytes<kBytes>>;

  class Header : public Bytes<kHeaderBytes> {
   public:
    // x is the scale and y the bias.
    __device__ float2 ScaleAndBias() const {
      if constexpr (kHeaderBytes == 8) {
        return {__uint_as_float(this->word(0)), __uint_as_float(this->word(1))};
      } else if constexpr (kHeaderBytes == 4) {
        return HalvesToFloats(this->word(0));
      }
      return {};
    }
  };

  class Octet : public Bytes<OctetBytes(kFormat)> {
   public:
    // Element i as it is stored: the code of an integer row, the value of a float row.
    __device__ float Stored(int i) const {
      const uint32_t word = this->word(i * kBits / 32);
      const int shift = i * kBits % 32;
      if constexpr (kInteger) {
        // The code becomes the low byte of 2^23, as converting an integer runs at an eighth of the
        // rate. Elements with the same place in their bytes share the mask.
        const uint32_t codes = word >> shift % 8 & kCodeMask * 0x01010101;
        return __uint_as_float(__byte_perm(codes, 0x4B000000, 0x7440 + shift / 8)) - 0x1p23F;
      } else if constexpr (kFormat == RowFormat::kFp8) {
        // Its fields go to those of an fp32, where the exponent's bias is 120 more.
        return __int_as_float(static_cast<int>(word << (24 - shift)) >> 4 & 0x87F00000) * 0x1p120F;
      } else if constexpr (kFormat == RowFormat::kFp16) {
        return shift == 0 ? HalvesToFloats(word).x : HalvesToFloats(word).y;
      } else if constexpr (kFormat == RowFormat::kBf16) {
        return __uint_as_float(shift == 0 ? word << 16 : word & 0xFFFF0000);
      } else {
        return __uint_as_float(word);
      }
    }

    // Code i times 2^(TinyShift(i) - 149), in one instruction for most i: an integer below 2^24,
    // read as a float, is that many of the smallest subnormal.
    __device__ float Tiny(int i) const {
      const uint32_t word = this->word(i * kBits / 32);
      return __uint_as_float(word >> (i * kBits % 32 - TinyShift(i)) & kCodeMask << TinyShift(i));
    }
    __device__ static constexpr int TinyShift(int i) {
      return i * kBits % 32 + kBits <= 24 ? i * kBits % 32 : 0;
    }

    // The value of element i, with NaNs as kNanBits32. Arithmetic makes that one by itself.
    __device__ float Value(int i, float2 scale_and_bias) const {
      if constexpr (kInteger) return fmaf(scale_and_bias.x, Stored(i), scale_and_bias.y);
      constexpr bool kMerelyMoved = kFormat == RowFormat::kBf16 || kFormat == RowFormat::kFp32;
      return kMerelyMoved && isnan(Stored(i)) ? __uint_as_float(kNanBits32) : Stored(i);
    }

   private:
    static constexpr uint32_t kCodeMask = (uint64_t{1} << kBits) - 1;
  };

  // That a header and so many octets take.
  static constexpr int Registers(int octets) {
    return ((kInteger ? sizeof(Header) : 0) + octets * sizeof(Octet)) / sizeof(uint32_t);
  }
};

// Hides a value from the optimizer, which otherwise hoists what each of the Decoders
// derives from it above their switch, where it takes all the registers.
__device__ inline int Opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Calls `body` with `format` as a constant: the one step from run-time formats to templates.
template <size_t kIndex = 0, typename Body>
__device__ __forceinline__ void WithFormat(RowFormat format, Body body) {
  if constexpr (kIndex < std::extent_v<decltype(kRowFormats)>) {
    constexpr RowFormat kFormat = kRowFormats[kIndex];
    if (format == kFormat) {
      body(std::integral_constant<RowFormat, kFormat>());
    } else {
      WithFormat<kIndex + 1>(format, body);
    }
  }
}

template <typename Body>
__device__ __forceinline__ void WithDecoder(const RowShape& shape, Body body) {
  WithFormat(shape.format, [&](auto format) {
    if (shape.whole_octets) {
      body(Decoder<decltype(format)::value, true>());
    } else {
      body(Decoder<decltype(format)::value, false>());
    }
  });
}

}  // namespace tbe::cuda
