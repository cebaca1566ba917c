#include "tests/cpu/digests.h"

#include <cstring>

namespace tbe::test {
namespace {

constexpr int kRows = 199;

// Numbers, not the constants of tbe/internal/lookup/summation.h, since these cases are to show a
// change in those.
constexpr int32_t kShortBags[] = {0, 1, 2, 15, 16, 17, 31, 32, 33, 64, 65, 100, 511, 512, 513};

class BitSource {
 public:
  uint32_t Next() { return static_cast<uint32_t>(HashOfId(++count_)); }

  // A float of `bits` bits, with any sign and mantissa, between 2^-7 and 2.
  uint32_t Moderate(int bits, int mantissa_bits) {
    const uint32_t one = (1U << (bits - 2 - mantissa_bits)) - 1;
    const uint32_t sign_and_mantissa = Next() & ((1U << (bits - 1)) | ((1U << mantissa_bits) - 1));
    return sign_and_mantissa | (one - Next() % 8) << mantissa_bits;
  }

 private:
  int64_t count_ = 0;
};

// Random bytes. With `moderate`, no float among them is so large as to drown the others in a sum.
std::vector<uint8_t> MakeRows(RowFormat format, int dim, bool moderate, BitSource& source) {
  const FormatTraits traits = TraitsOf(format);
  const int64_t stride = RowBytes(format, dim);
  std::vector<uint8_t> bytes(kRows * stride + 64);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(source.Next());
  if (!moderate || format == RowFormat::kFp8) return bytes;
  const int floats = IsInteger(format) ? 2 : dim;
  const int size = IsInteger(format) ? traits.header_bytes / 2 : traits.bits / 8;
  const int mantissa_bits = size == 4 ? 23 : format == RowFormat::kBf16 ? 7 : 10;
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t i = 0; i < floats; ++i) {
      const uint32_t value = source.Moderate(size * 8, mantissa_bits);
      std::memcpy(&bytes[row * stride + i * size], &value, size);
    }
  }
  return bytes;
}

void AddBag(int32_t length, BitSource& source, DigestLookup& lookup) {
  for (int32_t i = 0; i < length; ++i) {
    lookup.ids.push_back(static_cast<int32_t>(source.Next() % (kRows + 1)) - 1);  // some are pruned
  }
  lookup.offsets.push_back(static_cast<int32_t>(lookup.ids.size()));
}

}  // namespace

uint64_t Digest(
    const DigestCase& digest_case,
    const std::function<void(const DigestLookup&, std::vector<uint8_t>& out)>& look_up) {
  const auto [format, dim, longest_bag, stored_digest] = digest_case;
  BitSource source;
  uint64_t digest = 0;
  DigestLookup lookup = {};
  const auto run = [&](bool pooled, const float* weights, bool mean, FloatType type) {
    lookup.pooled = pooled;
    lookup.weights = weights;
    lookup.mean = mean;
    lookup.type = type;
    const size_t rows = pooled ? lookup.offsets.size() - 1 : lookup.ids.size();
    std::vector<uint8_t> out(rows * lookup.table.dim * SizeOf(type));
    look_up(lookup, out);
    for (const uint8_t byte : out) digest = HashOfId(static_cast<int64_t>(digest + byte + 1));
  };

  // Sums whose rounding shows their order.
  std::vector<uint8_t> rows = MakeRows(format, dim, true, source);
  lookup.table = {rows.data(), kRows, dim, RowBytes(format, dim), format};
  lookup.offsets = {0};
  for (const int32_t length : kShortBags) AddBag(length, source, lookup);
  AddBag(longest_bag, source, lookup);
  std::vector<float> weights(lookup.ids.size());
  for (float& weight : weights) {
    const uint32_t bits = source.Moderate(32, 23);
    std::memcpy(&weight, &bits, sizeof(weight));
  }
  run(true, nullptr, false, FloatType::kF32);
  run(true, weights.data(), true, FloatType::kF32);

  // Any bits at all, in each type of output: subnormals, overflow, infinities and NaNs.
  rows = MakeRows(format, dim, false, source);
  lookup.table.data = rows.data();
  lookup.ids.clear();
  lookup.offsets = {0};
  for (int bag = 0; bag < 200; ++bag) AddBag(bag % 4, source, lookup);
  for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBf16}) {
    run(true, weights.data(), false, type);
    run(false, nullptr, false, type);
  }
  return digest;
}

}  // namespace tbe::test
