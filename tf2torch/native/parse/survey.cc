#include "parse/survey.h"

#include <algorithm>
#include <vector>

namespace tf2torch {
namespace {

template <typename Visit>
void for_each_entry(Span record, Visit&& visit) {
  for_each_map(record, [&](bool is_list, Span map) {
    for_each_message(map, 1, [&](Span entry) { visit(is_list, key_of(entry).view(), entry); });
  });
}

void count(Tally& tally, const Feature& feature) {
  const int64_t values = feature.count();
  tally.kinds |= 1 << feature.kind();
  tally.fewest = std::min(tally.fewest, values);
  tally.most = std::max(tally.most, values);
}

}  // namespace

Entries::Entries(Span record) {
  for_each_entry(record, [&](bool is_list, std::string_view name, Span entry) {
    of[is_list][name] = entry;
  });
}

void Survey::add(Span record) {
  struct Found {
    bool is_list;
    Seen* seen;
    Span entry;
  };
  std::vector<Found> found;
  for_each_entry(record, [&](bool is_list, std::string_view name, Span entry) {
    Seen& seen = of[is_list][std::string(name)];
    seen.entry = entry;
    found.push_back({is_list, &seen, entry});
  });
  for (const auto& [is_list, seen, entry] : found) {
    if (seen->entry.begin != entry.begin) continue;  // replaced by a later entry
    Tally& tally = seen->tally;
    if (is_list) {
      int64_t timesteps = 0;
      for_each_timestep(entry, [&](Span timestep) {
        count(tally, Feature::of_timestep(timestep));
        ++timesteps;
      });
      tally.fewest_timesteps = std::min(tally.fewest_timesteps, timesteps);
      tally.most_timesteps = std::max(tally.most_timesteps, timesteps);
      ++tally.records;
    } else {
      const Feature feature = Feature::of_entry(entry);
      count(tally, feature);
      tally.records += feature.kind() != kNoKind;
    }
  }
  ++records;
}

}  // namespace tf2torch
