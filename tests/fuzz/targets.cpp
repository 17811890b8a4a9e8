// libFuzzer's entries. One binary has both targets, so that the headers are compiled once.

#include <cstdlib>
#include <stridecheck/ranks/launcher.hpp>
#include <string_view>

#include "case_reader.hpp"
#include "rank_protocol.hpp"

namespace {

bool fuzzes_ranks() {
  static const bool chosen = stridecheck::detail::variable("FUZZ_TARGET") == "ranks";
  return chosen;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  fuzzes_ranks() ? stridecheck::fuzz::receive_from_rank(bytes) : stridecheck::fuzz::read_case(bytes);
  return 0;
}

// Changed bytes are seldom JSON or a frame, so most inputs get a change that keeps their structure.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  stridecheck::Choices choices(seed);
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  std::string changed;
  if (fuzzes_ranks() && choices.percent(20)) changed = stridecheck::fuzz::draw_frames(choices);
  if (!fuzzes_ranks() && choices.percent(75)) changed = stridecheck::fuzz::with_one_value_changed(bytes, choices);
  if (changed.empty() || changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  return changed.copy(reinterpret_cast<char*>(data), most);
}
