#include "valkey/primaries.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

// Each key costs this much besides its strings. That covers the server's record of the key, and the
// hash table that a node of a cluster allocates for the first key of a slot.
constexpr int64_t kRecordBytes = 256;

// A Primary is one primary node, with the slots that it serves and the fields of its reply to INFO.
struct Primary {
  std::string name;
  std::vector<int> slots;
  std::map<std::string, std::string> info;

  int64_t Number(const std::string& field) const {
    int64_t number = 0;
    const auto found = info.find(field);
    return found != info.end() && absl::SimpleAtoi(found->second, &number) ? number : 0;
  }

  // Counts the replicas that are online. One that is still waiting for its snapshot does not count,
  // because it will get the writes in that snapshot or right after it.
  int64_t OnlineReplicas() const {
    return std::count_if(info.begin(), info.end(), [](const auto& field) {
      return absl::StartsWith(field.first, "slave") &&
             absl::StrContains(field.second, "state=online");
    });
  }

  // Returns the memory that the server compares with `maxmemory`.
  int64_t UsedBytes() const { return Number("used_memory") - Number("mem_not_counted_for_evict"); }

  // Since Redis 7 the replication backlog takes its memory as the writes arrive, up to its size.
  int64_t UnfilledBacklogBytes() const {
    if (Number("repl_backlog_active") == 0) return 0;
    return std::max<int64_t>(Number("repl_backlog_size") - Number("mem_replication_backlog"), 0);
  }
};

absl::StatusOr<std::vector<Primary>> AskPrimaries(Cluster& cluster, Deadline deadline) {
  cluster.Refresh(HalfwayTo(deadline));
  const std::shared_ptr<const SlotMap> map = cluster.map();
  std::vector<Primary> primaries(map->nodes.size());
  for (int slot = 0; slot < kSlots; ++slot) primaries[map->primary[slot]].slots.push_back(slot);
  primaries.erase(std::remove_if(primaries.begin(), primaries.end(),
                                 [](const Primary& primary) { return primary.slots.empty(); }),
                  primaries.end());
  Commands commands;
  for (const Primary& primary : primaries) commands.AddFor(primary.slots[0], {"INFO"});
  commands.set_advice(
      "If the service hides INFO, use the options `skip_room_check` and `skip_replica_wait`");
  TBE_RETURN_IF_ERROR(cluster.Run(commands, deadline, [&](size_t i, const Node& from, Reply reply) {
    primaries[i].name = from.endpoint().ToString();
    for (const absl::string_view line : absl::StrSplit(TextOf(*reply), "\r\n")) {
      primaries[i].info.insert(absl::StrSplit(line, absl::MaxSplits(':', 1)));
    }
    return absl::OkStatus();
  }));
  return primaries;
}

// Returns a key that lives on `primary`. The key is random, so that one slot that is migrating does
// not hold up every attempt.
std::string MarkerOn(const Primary& primary, const Keys& keys) {
  const std::string prefix = keys.marker();
  for (uint64_t number = std::random_device()();; ++number) {
    std::string key = absl::StrCat(prefix, number);
    if (std::binary_search(primary.slots.begin(), primary.slots.end(), SlotOf(key))) return key;
  }
}

}  // namespace

absl::Status AwaitReplicas(Cluster& cluster, const Keys& keys, Deadline deadline) {
  std::set<std::string> confirmed;
  // The waits are short at first, as a replica that has just died is still counted.
  for (std::chrono::milliseconds wait(250);; wait *= 2) {
    TBE_ASSIGN_OR_RETURN(std::vector<Primary> primaries, AskPrimaries(cluster, deadline));
    wait =
        std::min(wait, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()) / 2);
    const std::string timeout = absl::StrCat(std::max<int64_t>(wait.count(), 1));
    std::vector<const Primary*> asked;
    Commands waits;
    waits.set_advice("If the service hides WAIT, use the option `skip_replica_wait`");
    Commands removals;
    for (Primary& primary : primaries) {
      // The map may still name a node that has become a replica.
      if (primary.OnlineReplicas() == 0 && primary.info["role"] == "master")
        confirmed.insert(primary.name);
      if (confirmed.count(primary.name) != 0) continue;
      const std::string marker = MarkerOn(primary, keys);
      // WAIT covers only the writes up to the last one of its own connection, so a write precedes
      // it.
      waits.Add({"SET", marker, "", "PX", "10000"});
      waits.Chain({"WAIT", absl::StrCat(primary.OnlineReplicas()), timeout});
      removals.Add({"UNLINK", marker});
      asked.push_back(&primary);
    }
    const auto take = [&](size_t i, const Node& from, Reply reply) {
      if (from.endpoint().ToString() == asked[i]->name &&
          reply->integer >= asked[i]->OnlineReplicas()) {
        confirmed.insert(asked[i]->name);
      }
      return absl::OkStatus();
    };
    const absl::Status waited = cluster.Run(waits, deadline, take);
    cluster.Run(removals, deadline).IgnoreError();  // The markers expire anyway.
    TBE_RETURN_IF_ERROR(waited);
    const auto late = std::find_if(asked.begin(), asked.end(), [&](const Primary* primary) {
      return confirmed.count(primary->name) == 0;
    });
    if (late == asked.end()) return absl::OkStatus();
    if (Clock::now() + wait * 2 >= deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the replicas of node ", (*late)->name, " had not confirmed its writes by the deadline"));
    }
    TBE_RETURN_IF_ERROR(SleepUntil(Clock::now() + std::chrono::milliseconds(10)));
  }
}

Footprint::Footprint(const Manifest& manifest, const Keys& keys)
    : block_keys_(keys, manifest.version), bytes_by_slot_(kSlots) {
  const std::string key = keys.manifest(manifest.version);
  bytes_per_key_ = kRecordBytes + AllocatedBytes(static_cast<int64_t>(key.size()));
  bytes_by_slot_[SlotOf(key)] =
      bytes_per_key_ + AllocatedBytes(static_cast<int64_t>(manifest.Encode().size()));
  if (!manifest.metadata.empty()) {
    bytes_by_slot_[block_keys_.SlotOfBlock(manifest.blocks)] +=
        bytes_per_key_ + AllocatedBytes(static_cast<int64_t>(manifest.metadata.size()));
  }
  for (const StoredTable& table : manifest.tables) {
    for (const Part* part : {&table.rows, &table.remap}) Add(*part, 0, part->blocks(), 1);
  }
}

void Footprint::Add(const Part& part, int64_t first, int64_t end, int sign) {
  for (int64_t block = first; block < end; ++block) {
    bytes_by_slot_[block_keys_.SlotOfBlock(part.first_block + block)] +=
        sign * (bytes_per_key_ + AllocatedBytes(part.bytes_of(block)));
  }
}

absl::StatusOr<int64_t> Footprint::CheckRoom(Cluster& cluster, Deadline deadline) const {
  constexpr int64_t kBufferBytes = 1 << 20;  // The publisher's connections take this much.
  TBE_ASSIGN_OR_RETURN(std::vector<Primary> primaries, AskPrimaries(cluster, deadline));
  int64_t spare = INT64_MAX;
  for (Primary& primary : primaries) {
    const int64_t limit = primary.Number("maxmemory");
    if (limit == 0) continue;
    const int64_t room = std::max<int64_t>(limit - primary.UsedBytes(), 0);
    int64_t bytes = 0;
    for (const int slot : primary.slots) bytes += bytes_by_slot_[slot];
    const int64_t needed = bytes + std::min(bytes, primary.UnfilledBacklogBytes()) + kBufferBytes;
    spare = std::min(spare, room - needed);
    if (needed <= room) continue;
    const std::string& policy = primary.info["maxmemory_policy"];
    return absl::ResourceExhaustedError(
        absl::StrCat("node ", primary.name, " has room for ", room,
                     " bytes below its maxmemory, but the upload needs ", needed,
                     " there. Under its maxmemory-policy ", Quoted(policy), " it would ",
                     policy == "noeviction" ? "refuse writes with OOM errors" : "evict keys"));
  }
  return spare;
}

}  // namespace tbe::valkey
