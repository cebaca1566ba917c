// Row formats: which ones exist, and where their bytes are. Plain data, shared by the quantizer,
// the file, the CPU and the GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#ifdef __CUDACC__
#define TBE_HOST_DEVICE __host__ __device__
#else
#define TBE_HOST_DEVICE
#endif

namespace tbe {

// A row is a header followed by its elements, little-endian and with no alignment of its own.
// Element j starts at bit `j * bits` after the header, so even INT4 elements are low nibbles.
// An integer row's header is a scale, then a bias, and code q means `scale * q + bias`.
enum class RowFormat : uint8_t {
  kInt2,     // fp16 scale and bias
  kInt4,     // fp16 scale and bias
  kInt8,     // fp16 scale and bias
  kInt8F32,  // fp32 scale and bias
  kFp8,      // 1-4-3 bits, exponent bias 7, with subnormals; no infinity or NaN, so 0x7F is 480
  kFp16,
  kBf16,
  kFp32,
};

inline constexpr RowFormat kRowFormats[] = {
    RowFormat::kInt2, RowFormat::kInt4, RowFormat::kInt8, RowFormat::kInt8F32,
    RowFormat::kFp8,  RowFormat::kFp16, RowFormat::kBf16, RowFormat::kFp32,
};

inline constexpr int kMaxDim = 16384;

struct FormatTraits {
  const char* name;
  int bits;          // of one element
  int header_bytes;  // 0 for the float formats
};

// `bits` is 0 for a value that is no format.
TBE_HOST_DEVICE constexpr FormatTraits TraitsOf(RowFormat format) {
  switch (format) {
    case RowFormat::kInt2:
      return {"int2", 2, 4};
    case RowFormat::kInt4:
      return {"int4", 4, 4};
    case RowFormat::kInt8:
      return {"int8", 8, 4};
    case RowFormat::kInt8F32:
      return {"int8_f32", 8, 8};
    case RowFormat::kFp8:
      return {"fp8", 8, 0};
    case RowFormat::kFp16:
      return {"fp16", 16, 0};
    case RowFormat::kBf16:
      return {"bf16", 16, 0};
    case RowFormat::kFp32:
      return {"fp32", 32, 0};
  }
  return {"unknown", 0, 0};
}

TBE_HOST_DEVICE constexpr bool IsInteger(RowFormat format) {
  return TraitsOf(format).header_bytes != 0;
}

// The size of a row without padding.
TBE_HOST_DEVICE constexpr int RowBytes(RowFormat format, int dim) {
  return TraitsOf(format).header_bytes + (dim * TraitsOf(format).bits + 7) / 8;
}

// Returns the bytes from one row to the next with which the GPU engine stores a table that it
// copies. Give rows that you place on a GPU yourself the same stride, as it is the fastest to read.
int GpuStride(RowFormat format, int dim);

constexpr std::optional<RowFormat> RowFormatNamed(std::string_view name) {
  for (RowFormat format : kRowFormats) {
    if (name == TraitsOf(format).name) return format;
  }
  return std::nullopt;
}

// The floats that go into the quantizer and come out of a lookup.
enum class FloatType : uint8_t { kF32, kF16, kBf16 };

TBE_HOST_DEVICE constexpr int SizeOf(FloatType type) { return type == FloatType::kF32 ? 4 : 2; }

// These two read a name that a person has typed. They ignore case, and also take the other usual
// names of the float types, such as "f16", "float16" and "half".
std::optional<RowFormat> ParseRowFormat(std::string_view text);
std::optional<FloatType> ParseFloatType(std::string_view text);

// Every NaN that a lookup writes has these bits. They are the ones a GPU makes by itself.
inline constexpr uint32_t kNanBits32 = 0x7FFFFFFF;
inline constexpr uint16_t kNanBits16 = 0x7FFF;  // FP16 and BF16 alike

}  // namespace tbe
