// write_seeds DIRECTORY: writes the fuzzer's first corpus. Fails if the readers refuse a seed, as
// it would then no longer lead the fuzzer to their ends.
#include <fstream>
#include <initializer_list>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/quant/format.h"
#include "tests/fuzz/described_file.h"
#include "tests/fuzz/readers.h"

namespace tbe::test {
namespace {

using Seed = std::vector<std::string>;

template <typename T>
std::string Tensor(absl::string_view fields, std::initializer_list<T> values) {
  const absl::string_view bytes(reinterpret_cast<const char*>(values.begin()),
                                values.size() * sizeof(T));
  return absl::StrCat(fields, "|", bytes, "\n");
}

std::vector<Seed> CheckpointSeeds() {
  const std::string floats = Tensor("t|F32|3,5", {-1.0F, 0.5F, 2.0F, 0.0F});
  const std::string halves = "uu|F16|2,17|0<1=\nv|BF16|1,4|0?1@\nbias|I64|2|\n";
  const std::string array = Tensor("t|I32|4", {2, -1, 0, 1});
  const std::string hash = Tensor<int64_t>("t|I64|3,2", {INT64_MAX, 1, -1, -1, 7, 0});
  const std::string header = R"({"__metadata__":{"k":"\u00e9"},)"
                             R"("t":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}} )"
                             "\n0<1=";
  std::vector<Seed> seeds = {
      {"quantize int4", header},
      {"quantize int8", "!" + DescribedFile(header)},
      {"quantize int2 search select", floats + halves},
      {"quantize int4 remaps map", floats, array},
      {"quantize fp8 remaps unverified", floats, hash},
      {"quantize int4 remaps default stream", floats,
       Tensor<uint64_t>("t|U64|2,2", {UINT64_MAX - 1, 2, 7, 0})},
      {"quantize int4 index", floats, halves,
       R"(!{"metadata":{"total_size":1.5},"weight_map":{"t":"a","uu":"b","v":"b","bias":"b"}})"},
      {"quantize int8 remaps", Tensor("t|F64|3,2", {1e-6, -2e-6}) + "none|F32|2,0|\n",
       Tensor<uint64_t>("t|U64|2", {2, 0})},
      {"quantize int4", R"(DCP_SHARDING_INFO|{"t":{"saved_offsets":[0,0]}})" + ("\n" + floats)},
      {"import int8 7", "t|U8|2,11|0"},
      {"import int4 remaps", "t|U8|3,8|01\nbias|F32|1|", hash},
      {"import int8 3", "t|U8|2,11|0"},
      {"import torchrec int4 24", "m.embedding_bags.t.weight|U8|2,16|01"},
      {"import torchrec fp16", "a.embeddings.t.weight|U8|2,6|0\nb.embeddings.t.weight|U8|0,2|"},
      {"import torchrec int2",
       "embeddings.t.weight|U8|2,3|x\nembeddings.t.weight_qscale|F16|2,1|0<\n"
       "embeddings.t.weight_qbias|U8|2,2|0"},
  };
  for (const RowFormat format : kRowFormats) {
    seeds.push_back({absl::StrCat("quantize ", TraitsOf(format).name), floats + halves});
  }
  return seeds;
}

std::vector<Seed> LookupSeeds() {
  const auto model = [](absl::string_view descriptor, absl::string_view remap = "") {
    return absl::StrCat("tbe.version|1\ntbe.table/t|format=", descriptor, "\n", remap,
                        "table/t|U8|3,12|01\nfiller/0|U8|2|\n");
  };
  const std::string ids = Tensor<int64_t>("indices|I64|3", {2, -1, 0});
  const std::string offsets = Tensor("offsets|I32|3", {0, 1, 3});
  const std::string lengths = Tensor("lengths|I32|2", {1, 2});
  std::vector<Seed> seeds = {
      {"lookup", "!" + DescribedFile(model("fp32,dim=3,remap=none")), ids + offsets},
      {"lookup sequence stream",
       model("int2,dim=5,remap=array", Tensor("remap/t|I32|3", {1, -1, 2})),
       ids + lengths + "labels|U8|1|"},
      {"lookup", model("fp16,dim=6,remap=none"),
       Tensor<uint64_t>("indices|U64|2", {2, 0}) + Tensor<uint16_t>("lengths|U16|1", {2})},
      {"lookup map",
       model("int8_f32,dim=4,remap=hash", Tensor<int64_t>("remap/t|I64|2,2", {2, 1, -1, -1})),
       ids + offsets + lengths},
  };
  for (const char* type : {"F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2"}) {
    seeds.push_back({"lookup unverified", model("int4,dim=7,remap=none"),
                     absl::StrCat(ids, lengths, "weights|", type, "|3|0")});
  }
  return seeds;
}

// These have what format 2 adds: stored features, a default row and a negative key.
std::vector<Seed> FeatureSeeds() {
  const std::string features =
      R"(["k",{"table":"t","pooling":"mean","max_length":2,"padding_id":-5,"modulo":true,)"
      R"("position_weights":"w"},{"table":"k","pooling":"padded","max_length":3},)"
      R"({"table":"t","pooling":"max","padding_id":18446744073709551614,"max_length":null}])";
  const std::string model = absl::StrCat(
      "tbe.version|2\ntbe.features|", features,
      "\ntbe.table/k|format=int4,dim=4,remap=hash,default_row=2"
      "\ntbe.table/t|format=int8,dim=2,remap=none\ntbe.table/w|format=fp16,dim=1,remap=none\n",
      Tensor<int64_t>("remap/k|I64|2,2", {-1, -1, -2, 1}),
      "table/k|U8|3,6|01\ntable/t|U8|3,6|01\ntable/w|U8|2,2|0<\n");
  const std::string request = Tensor<int64_t>("indices|I64|6", {-2, 9, -7, -5, 4, 1}) +
                              Tensor("lengths|I32|4", {2, 2, 1, 1});
  return {
      {"features", features}, {"lookup", model, request}, {"lookup sequence map", model, request}};
}

int WriteSeeds(const std::string& directory) {
  int count = 0;
  for (const std::vector<Seed>& seeds : {CheckpointSeeds(), LookupSeeds(), FeatureSeeds()}) {
    for (const Seed& seed : seeds) {
      const std::string input = absl::StrJoin(seed, kPartSeparator);
      if (const absl::Status status = RunReaders(input); !status.ok()) {
        std::cerr << "seed " << count << " (" << seed[0] << ") is refused: " << status << "\n";
        return 1;
      }
      if (!(std::ofstream(absl::StrCat(directory, "/seed-", count++)) << input)) return 1;
    }
  }
  return 0;
}

}  // namespace
}  // namespace tbe::test

int main(int argc, char** argv) { return argc == 2 ? tbe::test::WriteSeeds(argv[1]) : 2; }
