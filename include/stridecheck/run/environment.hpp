#pragma once

#include <cstdint>
#include <cstdlib>
#include <stridecheck/run/options.hpp>
#include <stridecheck/support/json.hpp>
#include <string>

namespace stridecheck::detail {

/// Reads "I/N". Shard N is shard 0, so that a CI may count from either.
inline Shard read_shard(const std::string& text) {
  const std::size_t slash = text.find('/');
  const Json pair = Json::parse("[" + text.substr(0, slash) + "," + text.substr(slash + 1) + "]", nullptr, false);
  const bool is_pair =
      slash != std::string::npos && pair.size() == 2 && pair[0].is_number_unsigned() && pair[1].is_number_unsigned();
  if (!is_pair || pair[1] == 0 || pair[1] > 10'000 || pair[0] > pair[1])
    throw Error(cat("the shard is \"", printable(text), "\"; write I/N, such as 2/4, with I at most N"));
  return {pair[0].get<int>() % pair[1].get<int>(), pair[1].get<int>()};
}

/// The environment wins over the code, so that CI can turn a test up without a rebuild.
inline Options with_environment(Options options) {
  const auto read = [](const char* variable, auto use) {
    const char* text = std::getenv(variable);
    if (text == nullptr || *text == '\0') return;
    const Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const Json value = parsed.is_number() ? parsed : Json(printable(text));
    use(Field(value, variable));
  };
  constexpr std::int64_t most = std::int64_t{1} << 53;
  read("STRIDECHECK_SEED", [&](const Field& seed) {
    options.seed =
        seed.json().is_number_unsigned() ? seed.json().get<std::uint64_t>() : seed.integer<std::uint64_t>(0, most);
  });
  // A time alone lifts the code's limit on cases, or it could only ever turn a test down.
  read("STRIDECHECK_TIME", [&](const Field& time) {
    options.seconds = time.number();
    options.cases.reset();
  });
  read("STRIDECHECK_CASES", [&](const Field& cases) { options.cases = cases.integer<std::int64_t>(1, most); });
  read("STRIDECHECK_MIN_CASES", [&](const Field& cases) { options.min_cases = cases.integer<std::int64_t>(0, most); });
  read("STRIDECHECK_RUN_JOBS", [&](const Field& jobs) { options.jobs = jobs.integer(0, most_jobs); });
  read("STRIDECHECK_VERBOSE", [&](const Field& verbose) { options.verbose = verbose.integer(0, 1) == 1; });
  read("STRIDECHECK_WORLD", [&](const Field& world) { options.world = world.integer(1, max_world); });
  read("STRIDECHECK_DEVICE",
       [&](const Field& device) { options.device = device.choice<Device>("device", device_names); });
  read("STRIDECHECK_SHARD", [&](const Field& shard) { options.shard = read_shard(shard.text()); });
  return options;
}

}  // namespace stridecheck::detail
