#include "tbe/internal/file/json.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "nlohmann/json.hpp"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Checks the limits in a pass that is ten times as fast as the parser, so that a hostile file is
// refused quickly.
absl::Status CheckLimits(absl::string_view text) {
  // The parser would take a zero byte for the end of the text, and ignore what follows it.
  if (text.find('\0') != absl::string_view::npos) {
    return InvalidArgument("it has a zero byte, so it is not JSON in UTF-8");
  }
  int64_t nesting = 0;
  int values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    const bool opens = c == '{' || c == '[';
    if (c == '}' || c == ']') --nesting;
    if (opens && ++nesting > kMaxJsonNesting) {
      return InvalidArgument("it is nested deeper than the limit of ", kMaxJsonNesting);
    }
    if ((opens || c == ',') && ++values > kMaxJsonValues) {
      return InvalidArgument("it has more values than the limit of ", kMaxJsonValues);
    }
  }
  return absl::OkStatus();
}

// A TreeBuilder builds a Json from the parser's events. The JSON library's own tree is not used,
// because it silently keeps the last of two equal keys.
class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  absl::StatusOr<Json> Finish() && {
    TBE_RETURN_IF_ERROR(status_);
    return std::move(open_.front().children.front());
  }

  bool null() override { return Add({Json::Kind::kNull}); }
  bool boolean(bool value) override { return Add({Json::Kind::kBoolean, value ? 1 : 0}); }
  bool number_integer(int64_t value) override { return Add({Json::Kind::kInteger, value}); }
  bool number_float(double, const std::string&) override { return Add({}); }
  bool binary(binary_t&) override { return Add({}); }
  bool number_unsigned(uint64_t value) override {
    return Add({value <= INT64_MAX ? Json::Kind::kCount : Json::Kind::kInteger,
                static_cast<int64_t>(value)});
  }
  bool string(std::string& text) override { return Add({Json::Kind::kString, 0, std::move(text)}); }
  bool key(std::string& text) override {
    key_ = std::move(text);
    return true;
  }
  bool start_array(size_t) override { return Open(Json::Kind::kArray); }
  bool start_object(size_t) override { return Open(Json::Kind::kObject); }
  bool end_array() override { return Close(); }
  bool end_object() override {
    std::vector<Json>& members = open_.back().children;
    std::sort(members.begin(), members.end(),
              [](const Json& a, const Json& b) { return a.key < b.key; });
    const auto twice =
        std::adjacent_find(members.begin(), members.end(),
                           [](const Json& a, const Json& b) { return a.key == b.key; });
    if (twice == members.end()) return Close();
    status_ = InvalidArgument("the key ", Quoted(twice->key), " occurs twice");
    return false;
  }
  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) override {
    // The library's message would quote the bytes, which may be anything.
    status_ = InvalidArgument("it is not valid JSON in UTF-8, near its byte ", position);
    return false;
  }

 private:
  bool Add(Json value) {
    value.key = std::exchange(key_, {});
    open_.back().children.push_back(std::move(value));
    return true;
  }

  bool Open(Json::Kind kind) {
    open_.push_back({kind, 0, {}, std::exchange(key_, {})});
    return true;
  }

  bool Close() {
    open_[open_.size() - 2].children.push_back(std::move(open_.back()));
    open_.pop_back();
    return true;
  }

  // These are the arrays and objects that are not closed yet. The first is a holder for the root.
  std::vector<Json> open_ = std::vector<Json>(1);
  std::string key_;
  absl::Status status_;
};

}  // namespace

const Json* Json::Find(absl::string_view member_key, Kind member_kind) const {
  if (kind != Kind::kObject) return nullptr;
  const auto found = std::find_if(children.begin(), children.end(), [&](const Json& member) {
    return member.key == member_key && member.kind == member_kind;
  });
  return found == children.end() ? nullptr : &*found;
}

absl::StatusOr<std::vector<int64_t>> Json::Counts(absl::string_view member_key) const {
  const Json* array = Find(member_key, Kind::kArray);
  if (array == nullptr) return InvalidArgument("it has no ", member_key);
  std::vector<int64_t> counts;
  for (const Json& value : array->children) {
    if (value.kind != Kind::kCount) {
      return InvalidArgument("its ", member_key, " must be integers from 0 to ", INT64_MAX);
    }
    counts.push_back(value.count);
  }
  return counts;
}

absl::StatusOr<Json> ParseJson(absl::string_view text) {
  TBE_RETURN_IF_ERROR(CheckLimits(text));
  TreeBuilder builder;
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return std::move(builder).Finish();
}

absl::StatusOr<std::string> JsonString(absl::string_view text) {
  try {
    return nlohmann::json(std::string(text)).dump();
  } catch (const nlohmann::json::type_error&) {
    return InvalidArgument("the name \"", absl::CHexEscape(text), "\" is not valid UTF-8");
  }
}

std::string PrintableJson(absl::string_view text) {
  const nlohmann::json json = JsonString(text).ok() ? std::string(text) : absl::CHexEscape(text);
  return json.dump(-1, ' ', /*ensure_ascii=*/true);
}

}  // namespace tbe
