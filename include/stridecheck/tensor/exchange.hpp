#pragma once

#include <stridecheck/support/text.hpp>
#include <stridecheck/tensor/rank.hpp>
#include <string>
#include <vector>

namespace stridecheck::detail {

/// Hands what the first `savers` ranks have saved to every rank, as a shared file system would. It goes through the
/// store, so that it neither uses nor disturbs the backend under test.
inline std::vector<std::string> exchange_saved(const Rank& rank, int savers, const std::string& own) {
  c10d::Store& store = *rank.store();
  const auto key = [](int index) { return cat("saved/", index); };
  // Keys are reused, so no rank may read before all have written, nor write again before all have read.
  const auto meet = [&] {
    const std::int64_t arrived = store.add("saved/arrivals", 1);
    const std::int64_t round = (arrived - 1) / rank.world();
    if (arrived % rank.world() == 0) {
      store.deleteKey(cat("saved/round/", round - 1));
      store.set(cat("saved/round/", round), "");
    }
    store.wait({cat("saved/round/", round)});
  };
  if (rank.index() < savers) store.set(key(rank.index()), own);
  meet();
  std::vector<std::string> saved;
  while (std::ssize(saved) < savers) saved.push_back(store.get_to_str(key(static_cast<int>(saved.size()))));
  meet();
  return saved;
}

}  // namespace stridecheck::detail
