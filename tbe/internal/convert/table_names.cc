#include "tbe/internal/convert/table_names.h"

#include <map>

#include "absl/strings/strip.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Splits a full name, which is a key without its ".weight", at its last collection.
std::optional<TorchRecKey> ParseFullName(absl::string_view name) {
  std::optional<TorchRecKey> last;
  for (size_t start = 0;; ++start) {
    absl::string_view rest = name.substr(start);
    if (absl::ConsumePrefix(&rest, "embedding_bags.") ||
        absl::ConsumePrefix(&rest, "embeddings.")) {
      last = {name.substr(0, start), rest, name};
    }
    start = name.find('.', start);
    if (start == absl::string_view::npos) return last;
  }
}

// Returns the shorter names of the table that has `name` as its key or as its full name.
std::vector<absl::string_view> ShorterNames(absl::string_view name) {
  if (const auto key = TorchRecKey::Parse(name)) return {key->full_name, key->short_name};
  if (const auto full = ParseFullName(name)) return {full->short_name};
  return {};
}

// A Side is one of the two lists of names, with the matches that have been found for them.
struct Side {
  explicit Side(absl::Span<const std::string> all) : names(all), matches(all.size()) {
    for (size_t i = 0; i < all.size(); ++i) open.emplace(all[i], static_cast<int>(i));
  }

  absl::Status Match(int index, const Side& other, int other_index) {
    if (!matches[index]) {
      matches[index] = other_index;
      return absl::OkStatus();
    }
    return InvalidArgument("table ", Quoted(names[index]), " could be ",
                           Quoted(other.names[*matches[index]]), " or ",
                           Quoted(other.names[other_index]),
                           ". Give the tables the names that are served, with --rename");
  }

  absl::Span<const std::string> names;
  std::vector<std::optional<int>> matches;
  std::map<absl::string_view, int> open;  // These are the names that the other side lacks.
};

absl::Status MatchToShorterNames(Side& longer, Side& shorter) {
  for (const auto& [name, index] : longer.open) {
    for (const absl::string_view candidate : ShorterNames(name)) {
      const auto found = shorter.open.find(candidate);
      if (found == shorter.open.end()) continue;
      TBE_RETURN_IF_ERROR(longer.Match(index, shorter, found->second));
      TBE_RETURN_IF_ERROR(shorter.Match(found->second, longer, index));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<TorchRecKey> TorchRecKey::Parse(absl::string_view key) {
  return absl::ConsumeSuffix(&key, ".weight") ? ParseFullName(key) : std::nullopt;
}

absl::StatusOr<std::vector<std::optional<int>>> MatchTableNames(
    absl::Span<const std::string> given, absl::Span<const std::string> served) {
  Side ours(given);
  Side theirs(served);
  for (size_t i = 0; i < given.size(); ++i) {
    const auto equal = theirs.open.find(given[i]);
    if (equal == theirs.open.end()) continue;
    ours.matches[i] = equal->second;
    ours.open.erase(given[i]);
    theirs.open.erase(equal);
  }
  TBE_RETURN_IF_ERROR(MatchToShorterNames(ours, theirs));
  TBE_RETURN_IF_ERROR(MatchToShorterNames(theirs, ours));
  return ours.matches;
}

}  // namespace tbe
