// This file implements RowKeys, the baseline that stores each row under a key of its own.
#include "benchmarks/valkey/row_keys.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

// This many keys make the fixed cost of a command negligible. A request is still several commands,
// so the client can parse one reply while the server makes the next.
constexpr size_t kKeysPerMget = 256;

valkey::Deadline Soon() { return valkey::Clock::now() + std::chrono::seconds(30); }

std::string KeyOf(int64_t row) { return absl::StrCat("t:", row); }

}  // namespace

absl::Status RowKeys::Store() {
  for (int64_t row = 0; row < table_.rows;) {
    valkey::Commands commands;
    for (const int64_t end = std::min(row + 16384, table_.rows); row < end; ++row) {
      const absl::string_view bytes(reinterpret_cast<const char*>(table_.row(row)),
                                    table_.row_bytes());
      commands.Add({"SET", KeyOf(row), bytes});
    }
    TBE_RETURN_IF_ERROR(cluster_.Run(commands, Soon()));
  }
  return absl::OkStatus();
}

absl::Status RowKeys::Gather(absl::Span<const int32_t> ids, uint8_t* out) {
  const size_t bytes = table_.row_bytes();
  absl::flat_hash_map<int32_t, size_t> first_position(ids.size());
  std::vector<std::string> keys(ids.size());
  std::vector<std::pair<int, size_t>> wanted;  // slot and position
  std::vector<std::pair<size_t, size_t>> repeats;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (const auto [first, is_new] = first_position.emplace(ids[i], i); !is_new) {
      repeats.emplace_back(i, first->second);
      continue;
    }
    keys[i] = KeyOf(ids[i]);
    wanted.emplace_back(is_cluster_ ? valkey::SlotOf(keys[i]) : 0, i);
  }
  if (is_cluster_) std::sort(wanted.begin(), wanted.end());

  valkey::Commands commands;
  std::vector<size_t> begins;
  std::vector<absl::string_view> words;
  for (size_t next = 0; next < wanted.size();) {
    begins.push_back(next);
    const int slot = wanted[next].first;
    words.assign(1, "MGET");
    for (; next < wanted.size() && wanted[next].first == slot && words.size() <= kKeysPerMget;
         ++next) {
      words.emplace_back(keys[wanted[next].second]);
    }
    if (words.size() == 2) words[0] = "GET";  // GET is a little cheaper for one key.
    commands.AddFor(slot, words);
  }
  const auto take = [&](size_t command, const valkey::Node&, valkey::Reply reply) {
    for (size_t i = 0; i < std::max<size_t>(reply->elements, 1); ++i) {
      const redisReply& row = reply->elements == 0 ? *reply : *reply->element[i];
      if (row.len != bytes) return absl::DataLossError("a row is missing");
      std::memcpy(out + wanted[begins[command] + i].second * bytes, row.str, bytes);
    }
    return absl::OkStatus();
  };
  TBE_RETURN_IF_ERROR(cluster_.Run(commands, Soon(), take));
  for (const auto& [to, from] : repeats) std::memcpy(out + to * bytes, out + from * bytes, bytes);
  return absl::OkStatus();
}

}  // namespace tbe::bench
