#include "tests/fuzz/readers.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tbe/file/convert.h"
#include "tbe/file/features_json.h"
#include "tbe/file/request_file.h"
#include "tbe/internal/lookup/reference.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/status_macros.h"
#include "tests/fuzz/described_file.h"

namespace tbe::test {
namespace {

void Require(bool holds, absl::string_view rule, const absl::Status& status) {
  if (holds) return;
  std::cerr << rule << ": " << absl::CHexEscape(status.message()) << "\n";
  std::abort();
}

class ScratchDirectory {
 public:
  ScratchDirectory() { Require(mkdtemp(path_.data()) != nullptr, "no directory", {}); }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tbe-fuzz-XXXXXX";
};

struct Call {
  bool Has(absl::string_view word) const {
    return std::find(words.begin(), words.end(), word) != words.end();
  }

  std::vector<absl::string_view> words;
  ScratchDirectory files = {};
};

absl::StatusOr<Model> Load(const Call& call, const std::string& name) {
  LoadOptions options;
  options.verify = !call.Has("unverified");
  options.map = call.Has("map");
  options.stream = !options.map && call.Has("stream");
  options.threads = 1;
  TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(call.files / name, options));
  TBE_ASSIGN_OR_RETURN(auto tables,
                       ReadIntoHost({model.tables().begin(), model.tables().end()}, nullptr));
  return model.WithTables(std::move(tables));
}

// A reader's promise is that what it returns can be looked up.
absl::Status LookUp(const Plan& plan, const Request& request, bool pooled) {
  static std::vector<float> out(1 << 15);  // larger outputs are refused
  return (pooled ? reference::Pooled : reference::Sequence)(plan, request, out, BadIds::kSkip,
                                                            nullptr);
}

void LookUpEnds(const Model& model) {
  for (const Table& table : model.tables()) {
    const std::vector<int64_t> ids = {0, static_cast<int64_t>(table.layout.id_limit() - 1)};
    const std::vector<int32_t> offsets = {0, 2};
    const absl::Status status = LookUp(*Plan::Create(model, {{table.name}}), {ids, offsets}, false);
    Require(status.ok(), "a table must be served", status);
  }
}

absl::Status Convert(const Call& call) {
  ConvertOptions common;
  common.threads = 1;
  if (call.Has("remaps")) common.remaps = call.files / "b";
  if (call.Has("default")) common.default_rows = {{"t", 1}};
  if (call.Has("select")) common.select = [](absl::string_view key) { return key.size() % 2 == 0; };
  ByTable<int> dim;
  for (const absl::string_view word : call.words) {
    if (const auto format = RowFormatNamed(word)) common.format.others = format;
    if (int number = 0; absl::SimpleAtoi(word, &number)) dim.others = number;
  }
  const std::string input = call.files / (call.Has("index") ? "" : "a");
  const std::string output = call.files / "model";
  const auto method = call.Has("search") ? QuantizeMethod::kSearch : QuantizeMethod::kMinMax;
  const auto from = call.Has("torchrec") ? Producer::kTorchRec : Producer::kPyTorch;
  TBE_RETURN_IF_ERROR((call.Has("import") ? ImportCheckpoint(input, output, {common, from, dim})
                                          : QuantizeCheckpoint(input, output, {common, method}))
                          .status());
  const absl::StatusOr<Model> model = Load(call, "model");
  Require(model.ok(), "a model that was written must load", model.status());
  LookUpEnds(*model);
  return absl::OkStatus();
}

absl::Status Serve(const Call& call) {
  TBE_ASSIGN_OR_RETURN(const Model model, Load(call, "a"));
  LookUpEnds(model);
  TBE_ASSIGN_OR_RETURN(const RequestFile file, RequestFile::Read(call.files / "b"));
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model));
  // The reference is slow, and no reader.
  if (file.request.indices.size * plan.max_dim() > 1 << 15) return absl::OkStatus();
  return LookUp(plan, file.request, !call.Has("sequence"));
}

absl::Status ReadFeatures(absl::string_view json) {
  TBE_ASSIGN_OR_RETURN(const std::vector<Feature> features, ParseFeatures(json));
  const absl::StatusOr<std::vector<Feature>> again = ParseFeatures(FeaturesToJson(features));
  Require(again.ok() && *again == features, "features must come back as written", again.status());
  return absl::OkStatus();
}

bool HasControls(absl::string_view text) {
  uint8_t previous = 0;
  for (const uint8_t byte : text) {
    const bool is_c1 = previous == 0xC2 && byte >= 0x80 && byte < 0xA0;
    if ((byte < ' ' && byte != '\n') || byte == 0x7F || is_c1) return true;
    previous = byte;
  }
  return false;
}

}  // namespace

absl::Status RunReaders(absl::string_view input) {
  constexpr const char* kFiles[] = {"a", "b", "c.safetensors.index.json"};
  const std::vector<absl::string_view> parts =
      absl::StrSplit(input, absl::MaxSplits(kPartSeparator, std::size(kFiles)));
  const Call call = {absl::StrSplit(parts[0], ' ')};
  for (size_t i = 1; i < parts.size(); ++i) {
    std::ofstream(call.files / kFiles[i - 1], std::ios::binary) << DescribedFile(parts[i]);
  }
  absl::Status status = call.Has("features") ? ReadFeatures(parts.back())
                        : call.Has("lookup") ? Serve(call)
                                             : Convert(call);
  Require(!HasControls(status.message()), "a message must be safe to print", status);
  Require(!absl::IsInternal(status), "bad input must not throw", status);
  return status;
}

}  // namespace tbe::test
