#include "tbe/internal/util/affinity.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"

namespace tbe {
namespace {

bool IsBindingRequested() {
  constexpr std::array kVariables = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                     "KMP_AFFINITY"};
  return std::any_of(kVariables.begin(), kVariables.end(),
                     [](const char* name) { return std::getenv(name) != nullptr; });
}

// Returns the loaded objects that may hold an OpenMP runtime: the program, whose path is empty, and
// the likes of libgomp, libomp and libiomp5. Python packages often bring private copies of these.
std::vector<std::string> OpenMpCandidates() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* object, size_t /*size*/, void* out) {
    const absl::string_view path = object->dlpi_name;
    if (path.empty() || absl::StrContains(path.substr(path.rfind('/') + 1), "omp")) {
      static_cast<std::vector<std::string>*>(out)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

// Returns the places of the OpenMP runtime in the loaded object at `path`, or none.
std::vector<cpu_set_t> PlacesOf(const std::string& path) {
  const std::unique_ptr<void, int (*)(void*)> object(
      dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (object == nullptr) return {};
  const auto find = [&](const char* name) { return dlsym(object.get(), name); };
  const auto count_places = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
  const auto count_cores = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
  const auto list_cores = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
  if (count_places == nullptr || count_cores == nullptr || list_cores == nullptr) return {};

  // LLVM's runtime binds any thread that calls these functions, so a temporary thread calls them.
  const auto ask = [&] {
    std::vector<cpu_set_t> places(count_places(), cpu_set_t{});
    for (int place = 0; place < static_cast<int>(places.size()); ++place) {
      std::vector<int> cores(count_cores(place));
      list_cores(place, cores.data());
      for (const int core : cores) CPU_SET(core, &places[place]);
    }
    return places;
  };
  return std::async(std::launch::async, ask).get();
}

// Returns `own` together with all the places of each OpenMP runtime that has `own` as a place.
cpu_set_t WithOtherPlaces(const cpu_set_t& own) {
  const auto is_own = [&](const cpu_set_t& place) { return CPU_EQUAL(&place, &own); };
  cpu_set_t all = own;
  for (const std::string& path : OpenMpCandidates()) {
    const std::vector<cpu_set_t> places = PlacesOf(path);
    if (std::none_of(places.begin(), places.end(), is_own)) continue;
    for (const cpu_set_t& place : places) CPU_OR(&all, &all, &place);
  }
  return all;
}

}  // namespace

ScopedProcessAffinity::ScopedProcessAffinity() {
  cpu_set_t own;
  if (!IsBindingRequested() || sched_getaffinity(0, sizeof(own), &own) != 0) return;
  try {
    const cpu_set_t all = WithOtherPlaces(own);
    if (!CPU_EQUAL(&all, &own) && sched_setaffinity(0, sizeof(all), &all) == 0) to_restore_ = own;
  } catch (const std::exception&) {
    return;  // Without the memory or the thread to ask OpenMP, the affinity stays as it is.
  }
}

ScopedProcessAffinity::~ScopedProcessAffinity() {
  if (to_restore_) sched_setaffinity(0, sizeof(*to_restore_), &*to_restore_);
}

}  // namespace tbe
