#include "tbe/internal/versions/table_choice.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// This maps a model's name for a table to the engine's, where the two differ.
using Renames = std::map<std::string, std::string>;

std::string Renamed(const std::string& name, const Renames& renames) {
  const auto found = renames.find(name);
  return found != renames.end() ? found->second : name;
}

// Matches the `unknown` tables of `model` with those that the engine knows and the model lacks.
absl::StatusOr<Renames> FindRenames(const TableNames& unknown, const Model& model,
                                    const Snapshot& now) {
  Renames renames;
  std::vector<std::string> known;
  for (const std::string& name : OnlyIn(now.model, model)) {
    const auto before = now.given_names.find(name);
    const bool is_settled = before != now.given_names.end() && model.Find(before->second) &&
                            !now.model.Find(before->second);
    if (is_settled) renames[before->second] = name;
    if (!is_settled) known.push_back(name);
  }
  std::vector<std::string> given;
  for (const std::string& name : unknown) {
    if (now.left_out.count(name) == 0 && renames.count(name) == 0) given.push_back(name);
  }
  for (const std::string& name : now.left_out) {
    if (!model.Find(name)) known.push_back(name);
  }
  TBE_ASSIGN_OR_RETURN(const auto matches, MatchTableNames(given, known));
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::optional<int> match = matches[i]) renames[given[i]] = known[*match];
  }
  return renames;
}

absl::StatusOr<TableChoice> Rename(const Model& model, const Renames& renames) {
  if (renames.empty()) return TableChoice{model, {}, {}};
  std::vector<Table> tables;
  for (const int index : model.given_order()) {
    Table& table = tables.emplace_back(model.tables()[index]);
    table.name = Renamed(table.name, renames);
  }
  std::vector<Feature> features(model.features().begin(), model.features().end());
  for (Feature& feature : features) {
    feature.table = Renamed(feature.table, renames);
    feature.position_weights = Renamed(feature.position_weights, renames);
  }
  TBE_ASSIGN_OR_RETURN(Model renamed, Model::FromTables(std::move(tables)));
  TBE_ASSIGN_OR_RETURN(renamed, renamed.WithFeatures(std::move(features)));
  TBE_ASSIGN_OR_RETURN(renamed, renamed.WithMetadata(model.metadata()));
  TableChoice choice = {std::move(renamed), {}, {}};
  for (const auto& [given, served] : renames) choice.given_names[served] = given;
  return choice;
}

// The caller may list a table by the model's name for it or by the engine's. If all the names are
// the model's, only those tables are matched, so that the list can settle an ambiguity.
absl::StatusOr<TableChoice> ChooseListed(const Model& model, const std::vector<std::string>& listed,
                                         const Snapshot& now) {
  if (listed.empty()) return InvalidArgument("`tables` names no table");
  TableNames unknown = OnlyIn(model, now.model);
  const auto is_in_model = [&](const std::string& name) { return model.Find(name).has_value(); };
  if (std::all_of(listed.begin(), listed.end(), is_in_model)) {
    unknown.clear();
    for (const std::string& name : listed) {
      if (!now.model.Find(name)) unknown.insert(name);
    }
  }
  TBE_ASSIGN_OR_RETURN(const Renames renames, FindRenames(unknown, model, now));
  TBE_ASSIGN_OR_RETURN(TableChoice choice, Rename(model, renames));
  for (const std::string& name : listed) {
    const std::string served = Renamed(name, renames);
    if (!choice.model.Find(served)) return InvalidArgument("the model has no table ", Quoted(name));
    choice.names.insert(served);
  }
  return choice;
}

// Quotes the first few names for a message.
std::string SomeOf(const TableNames& names) {
  constexpr size_t kShown = 5;
  std::vector<std::string> quoted;
  for (auto at = names.begin(); at != names.end() && quoted.size() < kShown; ++at) {
    quoted.push_back(Quoted(*at));
  }
  const size_t more = names.size() - quoted.size();
  return absl::StrCat(absl::StrJoin(quoted, ", "),
                      more != 0 ? absl::StrCat(" and ", more, " more") : "");
}

}  // namespace

TableNames OnlyIn(const Model& model, const Model& other) {
  TableNames names;
  for (const Table& table : model.tables()) {
    if (!other.Find(table.name)) names.insert(table.name);
  }
  return names;
}

absl::StatusOr<TableChoice> WithServedNames(const Model& model, const Snapshot& now) {
  TBE_ASSIGN_OR_RETURN(const Renames renames, FindRenames(OnlyIn(model, now.model), model, now));
  return Rename(model, renames);
}

absl::StatusOr<TableChoice> ChooseTables(const Model& model, const SwapOptions& options,
                                         const Snapshot& now, bool adds_tables) {
  if (options.tables) return ChooseListed(model, *options.tables, now);
  TBE_ASSIGN_OR_RETURN(TableChoice choice, WithServedNames(model, now));
  const Model& renamed = choice.model;
  TableNames unknown = OnlyIn(renamed, now.model);
  for (const std::string& name : now.left_out) unknown.erase(name);
  if (const TableNames stale = OnlyIn(now.model, renamed); !unknown.empty() && !stale.empty()) {
    return InvalidArgument("the engine has no table ", SomeOf(unknown), ", and the model lacks ",
                           SomeOf(stale),
                           ", which would go stale. If a table is misnamed, rename it. If the "
                           "engine is to add one, list all the tables to take in `tables`");
  }
  for (const Table& table : renamed.tables()) {
    if (adds_tables || now.model.Find(table.name)) choice.names.insert(table.name);
  }
  return choice;
}

}  // namespace tbe
