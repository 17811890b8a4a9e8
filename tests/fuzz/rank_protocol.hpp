#pragma once

#include <cstdlib>
#include <stridecheck/judge/observation_bytes.hpp>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/run/blame.hpp>
#include <string>
#include <string_view>

#include "case_reader.hpp"

namespace stridecheck::fuzz {

/// The driver's side of a socket on which `bytes` arrive in two parts. It may throw, but not crash or grow.
inline void receive_from_rank(std::string_view bytes) {
  using namespace stridecheck::detail;
  auto [ours, theirs] = Channel::socket_pair();
  Channel channel(std::move(ours));
  RankReports reports(2);
  try {
    int arrival = 0;
    for (const std::string_view part : {bytes.substr(0, bytes.size() / 3), bytes.substr(bytes.size() / 3)}) {
      write_all(theirs, part);
      channel.fill(Waiting::forbidden);
      while (auto frame = channel.next()) reports[frame->rank % 2].record(*frame, ++arrival);
    }
    find_error(reports, [](std::string_view /*error*/) { return std::nullopt; });
    judge_rejection(reports, "", 1);
    for (const RankReport& report : reports) {
      if (report.state != RankReport::State::returned) continue;
      for (const auto& [name, tensor] : decode_observation(report.payload).tensors) {
        if (tensor.bytes().size() > bytes.size()) std::abort();
      }
    }
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) throw;
  }
}

inline std::string draw_frames(Choices& choices) {
  using namespace stridecheck::detail;
  std::string bytes;
  for (int frames = choices.between(1, 3); frames > 0; --frames) {
    const Json shape{choices.between(0, 3), choices.percent(50) ? Json(2) : awkward_value(choices)};
    std::string header;
    Json::to_cbor(Json::array({Json::array({Json{"name", choices.between(0, 15), shape}}), awkward_value(choices)}),
                  header);
    const auto header_size = static_cast<std::uint32_t>(header.size());
    std::string payload(reinterpret_cast<const char*>(&header_size), sizeof header_size);
    payload += header + std::string(choices.between<std::size_t>(0, 100), '7');
    const Message kind = choices.percent(50) ? Message::result : static_cast<Message>(choices.between(0, 12));
    if (kind != Message::result) payload = compact_text(awkward_value(choices));
    const FrameHeader frame{kind, 0, choices.word(), static_cast<std::uint32_t>(payload.size())};
    bytes.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(payload);
  }
  return bytes;
}

}  // namespace stridecheck::fuzz
