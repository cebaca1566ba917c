// This file lists the formats in which a table can store its rows, and the float types that go into
// the quantizer and come out of a lookup. The traits of each say how its bytes are laid out.
// Everything here is plain data or a pure function, which any thread may use at any time.
#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#ifdef __CUDACC__
#define TBE_HOST_DEVICE __host__ __device__
#else
#define TBE_HOST_DEVICE
#endif

namespace tbe {

// A RowFormat says how the elements of a row are stored.
//
// A row of an integer format begins with a header, which is a scale and then a bias. Its elements
// are unsigned integers, called codes, and code q stands for `scale * q + bias`. A row of a float
// format has no header. Element j starts at bit `j * bits` after the header, so the even elements
// of an INT4 row are the low nibbles. Rows are little-endian, and may begin at any address.
enum class RowFormat : uint8_t {
  kInt2,     // fp16 scale and bias
  kInt4,     // fp16 scale and bias
  kInt8,     // fp16 scale and bias
  kInt8F32,  // fp32 scale and bias
  kFp8,
  kFp16,
  kBf16,
  kFp32,
};

// This lists every format. Each device compiles its kernels for all of them.
inline constexpr RowFormat kRowFormats[] = {
    RowFormat::kInt2, RowFormat::kInt4, RowFormat::kInt8, RowFormat::kInt8F32,
    RowFormat::kFp8,  RowFormat::kFp16, RowFormat::kBf16, RowFormat::kFp32,
};

// A row has at most this many elements. The count of a row's elements is called its dim.
inline constexpr int kMaxDim = 16384;

// An ElementKind says what the bits of one element mean. FP8 has a sign, 4 bits of exponent with a
// bias of 7, and 3 bits of mantissa. It has subnormals, but no infinity or NaN, so 0x7F is 480.
enum class ElementKind : uint8_t { kCode, kFp8, kFp16, kBf16, kFp32 };

// A ScaleType is the type of the scale and of the bias in a row's header.
enum class ScaleType : uint8_t { kNone, kFp16, kFp32 };

// FormatTraits states the properties of a format, so that no code has to infer one from another.
struct FormatTraits {
  const char* name;
  int bits;          // of one element
  int header_bytes;  // 0 for the float formats
  ElementKind element;
  ScaleType scale;
};

// Returns the traits of `format`. For a value that is no format, `bits` is 0.
TBE_HOST_DEVICE constexpr FormatTraits TraitsOf(RowFormat format) {
  switch (format) {
    case RowFormat::kInt2:
      return {"int2", 2, 4, ElementKind::kCode, ScaleType::kFp16};
    case RowFormat::kInt4:
      return {"int4", 4, 4, ElementKind::kCode, ScaleType::kFp16};
    case RowFormat::kInt8:
      return {"int8", 8, 4, ElementKind::kCode, ScaleType::kFp16};
    case RowFormat::kInt8F32:
      return {"int8_f32", 8, 8, ElementKind::kCode, ScaleType::kFp32};
    case RowFormat::kFp8:
      return {"fp8", 8, 0, ElementKind::kFp8, ScaleType::kNone};
    case RowFormat::kFp16:
      return {"fp16", 16, 0, ElementKind::kFp16, ScaleType::kNone};
    case RowFormat::kBf16:
      return {"bf16", 16, 0, ElementKind::kBf16, ScaleType::kNone};
    case RowFormat::kFp32:
      return {"fp32", 32, 0, ElementKind::kFp32, ScaleType::kNone};
  }
  return {"unknown", 0, 0, ElementKind::kFp32, ScaleType::kNone};
}
static_assert(TraitsOf(RowFormat{std::size(kRowFormats)}).bits == 0, "kRowFormats lacks a format");

// Returns whether the elements of `format` are codes, which need the row's scale and bias.
TBE_HOST_DEVICE constexpr bool IsInteger(RowFormat format) {
  return TraitsOf(format).element == ElementKind::kCode;
}

// Returns the size of a row without padding.
TBE_HOST_DEVICE constexpr int RowBytes(RowFormat format, int dim) {
  return TraitsOf(format).header_bytes + (dim * TraitsOf(format).bits + 7) / 8;
}

// Returns the bytes from one row to the next with which the GPU engine stores a table that it
// copies. Give rows that you place on a GPU yourself the same stride, as it is the fastest to read.
int GpuStride(RowFormat format, int dim);

// Returns the format whose traits have exactly this name, or nothing if there is none.
constexpr std::optional<RowFormat> RowFormatNamed(std::string_view name) {
  for (RowFormat format : kRowFormats) {
    if (name == TraitsOf(format).name) return format;
  }
  return std::nullopt;
}

// A FloatType is the type of the floats that go into the quantizer or come out of a lookup.
enum class FloatType : uint8_t {
  kF32,
  kF16,
  kBf16,

  // This is E4M3, which PyTorch calls float8_e4m3fn. Only lookups write it. They round to nearest
  // even, and write 448 with its sign for any greater magnitude, including an infinity. It differs
  // from RowFormat::kFp8 in that 0x7F and 0xFF are NaN.
  kF8,
};

// This lists every float type. Each device compiles its lookups for all of them.
inline constexpr FloatType kFloatTypes[] = {FloatType::kF32, FloatType::kF16, FloatType::kBf16,
                                            FloatType::kF8};

// This lists the float types that the quantizer reads, which are the first ones.
inline constexpr FloatType kQuantizableTypes[] = {FloatType::kF32, FloatType::kF16,
                                                  FloatType::kBf16};

// Every NaN that a lookup writes has these bits, which are the ones that a GPU's arithmetic makes.
inline constexpr uint32_t kNanBits32 = 0x7FFFFFFF;
inline constexpr uint16_t kNanBits16 = 0x7FFF;  // in FP16 and in BF16
inline constexpr uint8_t kNanBits8 = 0x7F;

// FloatTraits states the properties of a float type.
struct FloatTraits {
  const char* name;
  int bytes;          // of one value
  uint32_t nan_bits;  // of every NaN that a lookup writes
};

// Returns the traits of `type`. For a value that is no type, `bytes` is 0.
TBE_HOST_DEVICE constexpr FloatTraits TraitsOf(FloatType type) {
  switch (type) {
    case FloatType::kF32:
      return {"float32", 4, kNanBits32};
    case FloatType::kF16:
      return {"float16", 2, kNanBits16};
    case FloatType::kBf16:
      return {"bfloat16", 2, kNanBits16};
    case FloatType::kF8:
      return {"float8_e4m3fn", 1, kNanBits8};
  }
  return {"unknown", 0, 0};
}
static_assert(TraitsOf(FloatType{std::size(kFloatTypes)}).bytes == 0, "kFloatTypes lacks a type");

TBE_HOST_DEVICE constexpr int SizeOf(FloatType type) { return TraitsOf(type).bytes; }

// These two read a name that a person has typed, and return nothing if they do not know it. They
// ignore case, and also take the other usual names of the float types, such as "f16" and "half".
std::optional<RowFormat> ParseRowFormat(std::string_view text);
std::optional<FloatType> ParseFloatType(std::string_view text);

}  // namespace tbe
