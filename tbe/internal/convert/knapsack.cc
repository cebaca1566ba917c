// The search decides the tables one after another, from the one whose options differ most in size.
// After each table it keeps the partial choices that may still lead to the best one. It drops a
// choice if another is both smaller and better, or if it would lose even if the remaining tables
// could mix their formats row by row.
#include "tbe/internal/convert/knapsack.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "tbe/cancel.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A Choice is an option of one table, or the sum of the options of the tables decided so far.
struct Choice : Option {
  int option = 0;    // This is the index of the latest table's option.
  int previous = 0;  // This is the index of the choice that it extends, among those kept before.
  double bound = 0;  // No whole choice that extends it has less error than this.
};
using Choices = std::vector<Choice>;

// Sorts the choices by size, and drops each that has no less error than a smaller one.
void KeepEfficient(Choices& choices) {
  std::stable_sort(choices.begin(), choices.end(), [](const Choice& a, const Choice& b) {
    return std::tie(a.bytes, a.error) < std::tie(b.bytes, b.error);
  });
  size_t kept = 0;
  for (const Choice& choice : choices) {
    if (kept == 0 || choice.error < choices[kept - 1].error) choices[kept++] = choice;
  }
  choices.resize(kept);
}

// An Upgrade takes a table from one option to a larger one.
struct Upgrade {
  double gain_per_byte() const { return gain / static_cast<double>(bytes); }

  int table;
  int64_t bytes;
  double gain;
};

// Appends the upgrades that lead through a table's efficient options. It joins an upgrade to the
// one before if it gains more for each byte, so that they come in the order of their worth.
void AppendUpgrades(int table, const Choices& options, std::vector<Upgrade>& upgrades) {
  const size_t first = upgrades.size();
  for (size_t i = 1; i < options.size(); ++i) {
    Upgrade next = {table, options[i].bytes - options[i - 1].bytes,
                    options[i - 1].error - options[i].error};
    while (upgrades.size() > first && upgrades.back().gain_per_byte() < next.gain_per_byte()) {
      next.bytes += upgrades.back().bytes;
      next.gain += upgrades.back().gain;
      upgrades.pop_back();
    }
    upgrades.push_back(next);
  }
}

// Drops the choices that cannot win, and all but the `most` most promising of the others. `room` is
// the size that a choice may have if the remaining tables take their smallest options, and
// `upgrades` are those tables' upgrades, the most worthwhile first.
void KeepPromising(const std::vector<Upgrade>& upgrades, int64_t room, size_t most,
                   Choices& choices) {
  // The errors here leave out the least error of the remaining tables, which all choices share.
  std::vector<double> not_gained(upgrades.size() + 1);
  for (size_t i = upgrades.size(); i-- > 0;) not_gained[i] = not_gained[i + 1] + upgrades[i].gain;
  double reached = HUGE_VAL;  // Some whole choice has no more error than this.
  size_t taken = 0;
  for (auto choice = choices.rbegin(); choice != choices.rend(); ++choice) {
    for (; taken < upgrades.size() && upgrades[taken].bytes <= room - choice->bytes; ++taken) {
      room -= upgrades[taken].bytes;
    }
    reached = std::min(reached, choice->error + not_gained[taken]);
    choice->bound = choice->error;
    if (taken == upgrades.size()) continue;
    const auto lacking = static_cast<double>(upgrades[taken].bytes - (room - choice->bytes));
    choice->bound += not_gained[taken + 1] + lacking * upgrades[taken].gain_per_byte();
  }
  constexpr double kRounding = 1 + 1e-9;
  const auto loses = [&](const Choice& choice) { return choice.bound > reached * kRounding; };
  choices.erase(std::remove_if(choices.begin(), choices.end(), loses), choices.end());
  if (choices.size() > most) {
    std::stable_sort(choices.begin(), choices.end(),
                     [](const Choice& a, const Choice& b) { return a.bound < b.bound; });
    choices.resize(most);
    KeepEfficient(choices);
  }
  choices.shrink_to_fit();
}

}  // namespace

absl::StatusOr<std::vector<int>> ChooseOptions(const std::vector<std::vector<Option>>& tables,
                                               int64_t limit) {
  constexpr size_t kMostInAll = 1 << 20;
  constexpr size_t kMostForATable = 1 << 16;
  const size_t most = std::clamp<size_t>(kMostInAll / (tables.size() + 1), 16, kMostForATable);
  std::vector<Choices> options(tables.size());
  std::vector<Upgrade> upgrades;
  int64_t room = limit;
  for (size_t t = 0; t < tables.size(); ++t) {
    for (const Option& option : tables[t]) {
      options[t].push_back({option, static_cast<int>(options[t].size())});
    }
    KeepEfficient(options[t]);
    AppendUpgrades(static_cast<int>(t), options[t], upgrades);
    room -= options[t].front().bytes;
  }
  std::stable_sort(upgrades.begin(), upgrades.end(), [](const Upgrade& a, const Upgrade& b) {
    return a.gain_per_byte() > b.gain_per_byte();
  });
  std::vector<int> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  const auto spread = [&](int t) { return options[t].back().bytes - options[t].front().bytes; };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return spread(a) > spread(b); });

  std::vector<Choices> kept = {Choices(1)};  // Element i has the choices for the first i tables.
  for (const int table : order) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    room += options[table].front().bytes;
    Choices next;
    for (size_t i = 0; i < kept.back().size(); ++i) {
      const Choice& before = kept.back()[i];
      for (const Choice& option : options[table]) {
        const Option sum = {before.bytes + option.bytes, before.error + option.error};
        if (sum.bytes <= room) next.push_back({sum, option.option, static_cast<int>(i)});
      }
    }
    const auto is_decided = [&](const Upgrade& upgrade) { return upgrade.table == table; };
    upgrades.erase(std::remove_if(upgrades.begin(), upgrades.end(), is_decided), upgrades.end());
    KeepEfficient(next);
    KeepPromising(upgrades, room, most, next);
    kept.push_back(std::move(next));
  }
  std::vector<int> chosen(tables.size());
  size_t index = kept.back().size() - 1;  // The largest efficient choice has the least error.
  for (size_t i = order.size(); i > 0; --i) {
    chosen[order[i - 1]] = kept[i][index].option;
    index = kept[i][index].previous;
  }
  return chosen;
}

}  // namespace tbe
