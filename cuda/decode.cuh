// Reading rows: the only device code that knows one format from another.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/record.h"

namespace tbe::cuda {

// Up to four bytes from any address. Those from `count` on are not touched, and read as zero.
__device__ inline uint32_t LoadBytes(const uint8_t* from, int count) {
  if (count >= 4 && reinterpret_cast<uintptr_t>(from) % 4 == 0) {
    return __ldg(reinterpret_cast<const uint32_t*>(from));
  }
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) word |= uint32_t{__ldg(from + i)} << (8 * i);
  }
  return word;
}

// Loads kBytes from an aligned address, or leaves `to` as it is. Written in PTX for two reasons.
// The compiler turns a condition around several loads into a branch. And it reorders plain loads,
// while these stay in order, and are still served by the L1 cache: when a row's codes are asked for
// before its header, one request brings both, and narrow rows are bound by requests, not bytes.
template <int kBytes>
__device__ __forceinline__ void LoadIf(bool wanted, const uint8_t* from, uint32_t* to) {
#define TBE_LOAD_IF(flag, rest) \
  "{.reg .pred p; setp.ne.u32 p, " flag ", 0; @p ld.relaxed.cta.global" rest ";}"
  const uint32_t flag = wanted;
  if constexpr (kBytes == 16) {
    asm volatile(TBE_LOAD_IF("%5", ".v4.u32 {%0, %1, %2, %3}, [%4]")
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
                 : "l"(from), "r"(flag));
  } else if constexpr (kBytes == 8) {
    asm volatile(TBE_LOAD_IF("%3", ".v2.u32 {%0, %1}, [%2]")
                 : "+r"(to[0]), "+r"(to[1])
                 : "l"(from), "r"(flag));
  } else if constexpr (kBytes == 4) {
    asm volatile(TBE_LOAD_IF("%2", ".u32 %0, [%1]") : "+r"(to[0]) : "l"(from), "r"(flag));
  } else {
    asm volatile(TBE_LOAD_IF("%2", ".u16 %0, [%1]") : "+r"(to[0]) : "l"(from), "r"(flag));
  }
#undef TBE_LOAD_IF
}

__device__ inline float2 HalvesToFloats(uint32_t word) {
  return __half22float2(reinterpret_cast<const __half2&>(word));
}

// The parts of a row of one format. Loading and decoding are apart, so that a thread can have many
// loads in flight before it needs the first.
template <RowFormat kRowFormat, bool kHasWholeOctets>
struct Decoder {
  static constexpr RowFormat kFormat = kRowFormat;
  static constexpr bool kWholeOctets = kHasWholeOctets;
  static constexpr int kBits = TraitsOf(kFormat).bits;
  static constexpr int kHeaderBytes = TraitsOf(kFormat).header_bytes;
  static constexpr bool kInteger = IsInteger(kFormat);

  // Where an octet begins in its row.
  __device__ static int Offset(int octet) { return kHeaderBytes + octet * OctetBytes(kFormat); }

  class Header {
   public:
    __device__ void Load(const uint8_t* row, bool wanted = true) {
#pragma unroll
      for (int i = 0; i < kHeaderBytes / 4; ++i) {
        if constexpr (kWholeOctets) {
          LoadIf<4>(wanted, row + 4 * i, &words_[i]);
        } else {
          words_[i] = LoadBytes(row + 4 * i, wanted ? 4 : 0);
        }
      }
    }

    // x is the scale and y the bias.
    __device__ float2 ScaleAndBias() const {
      if constexpr (kHeaderBytes == 8)
        return {__uint_as_float(words_[0]), __uint_as_float(words_[1])};
      return HalvesToFloats(words_[0]);
    }

   private:
    uint32_t words_[2] = {};
  };

  class Octet {
   public:
    // `bytes_left` is what remains of the row at `from`.
    __device__ void Load(const uint8_t* from, int bytes_left, bool wanted = true) {
      constexpr int kBytes = OctetBytes(kFormat);
      constexpr int kWidth = kWholeOctets && kBytes >= 4 ? LoadAlignment(kFormat)
                             : kBytes < 4                ? kBytes
                                                         : 4;
#pragma unroll
      for (int at = 0; at < kBytes; at += kWidth) {
        if constexpr (kWholeOctets) {
          LoadIf<kWidth>(wanted, from + at, &words_[at / 4]);
        } else {
          words_[at / 4] = LoadBytes(from + at, wanted ? min(bytes_left, kBytes) - at : 0);
        }
      }
    }

    // Element i as it is stored: the code of an integer row, the value of a float row.
    __device__ float Stored(int i) const {
      const uint32_t word = words_[i * kBits / 32];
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
      const uint32_t word = words_[i * kBits / 32];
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
    static constexpr int kWords = (OctetBytes(kFormat) + 3) / 4;
    static constexpr uint32_t kCodeMask = (uint64_t{1} << kBits) - 1;

    uint32_t words_[kWords] = {};
  };
};

// Hides a value from the optimizer, which otherwise hoists what each of the sixteen Decoders
// derives from it above their switch, where it takes all the registers.
__device__ inline int Opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Calls `body` with the Decoder for `shape`: the one step from run-time formats to templates.
template <size_t kIndex = 0, typename Body>
__device__ __forceinline__ void WithDecoder(const RowShape& shape, Body body) {
  if constexpr (kIndex < std::extent_v<decltype(kRowFormats)>) {
    constexpr RowFormat kFormat = kRowFormats[kIndex];
    if (shape.format != kFormat) {
      WithDecoder<kIndex + 1>(shape, body);
    } else if (shape.whole_octets) {
      body(Decoder<kFormat, true>());
    } else {
      body(Decoder<kFormat, false>());
    }
  }
}

}  // namespace tbe::cuda
