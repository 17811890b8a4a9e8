#pragma once

// The plans of a collectives case, as the worker's plan.py reads them.

#include <cstddef>
#include <stridecheck/layout/record.hpp>
#include <stridecheck/suites/collectives/inputs.hpp>
#include <string>
#include <vector>

#include "numbers.hpp"

namespace stridecheck::program {

/// The plan of one call, without its sequence. `storage_json(buffer, image)` stands for each storage.
template <class StorageJson>
Json plan_json(const CollectiveCase& call, Device device, StorageJson storage_json) {
  std::vector<int> members = detail::members_of(call);
  Json json{{"device", name(device)},    {"world", call.world},
            {"dtype", name(call.dtype)}, {"operation", name(call.operation)},
            {"root", call.root},         {"reduce_op", name(call.reduce_op)},
            {"peer", call.peer},         {"factor", call.reduce_op.factor},
            {"in_place", call.in_place}, {"stacked", detail::is_stacked(call)},
            {"splits", nullptr}};
  json["members"] = call.outsiders.empty() ? Json() : Json(members);
  members.push_back(detail::process_count(call));  // A root past the end stays so.
  json.update({{"global_root", members.at(static_cast<std::size_t>(call.root))},
               {"global_peer", members.at(static_cast<std::size_t>(call.peer))}});
  for (int rank = 0; rank < call.world; ++rank) {
    const auto buffers = detail::buffers_of(call, rank);
    const auto images = detail::initial_images(call, buffers);
    Json views = Json::array();
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Layout& layout = buffers[i].layout;
      views.push_back({{"argument", detail::argument_text(call, buffers[i].slot)},
                       {"shape", layout.shape},
                       {"strides", layout.strides},
                       {"offset", layout.offset},
                       {"conjugate", layout.conjugate},
                       {"negative", layout.negative},
                       {"storage", storage_json(buffers[i], images[i])}});
    }
    json["views"].push_back(std::move(views));
    for (int to = 0; to < call.world && !call.splits.empty(); ++to)
      json["splits"][static_cast<std::size_t>(rank)].push_back(detail::piece_shape(call, rank, to)[0]);
  }
  return json;
}

/// One plan for each call, in the order of issue.
template <class StorageJson>
Json plans_json(const CollectiveCase& own, Device device, StorageJson storage_json) {
  Json plans = Json::array();
  for (const CollectiveCase& call : detail::calls_of(own)) {
    Json plan = plan_json(call, device, storage_json);
    plan["mode"] = detail::name_in_list(own.sequence.mode);
    plan["label"] = detail::call_label(own.sequence, plans.size());
    for (int rank = 0; rank < own.world; ++rank) plan["waits"].push_back(detail::wait_order(own.sequence, rank));
    plans.push_back(std::move(plan));
  }
  return plans;
}

/// What the subject's ranks are sent. The storages follow the text.
inline std::string request_for(const CollectiveCase& call, Device device) {
  std::string storages(1, '\0');
  const Json plan = plans_json(call, device, [&](const detail::Buffer& /*buffer*/, const detail::StorageImage& image) {
    storages.append(reinterpret_cast<const char*>(image.bytes().data()), image.bytes().size());
    return image.bytes().size();
  });
  return Json{{"kind", "collective"}, {"plan", plan}}.dump() + storages;
}

}  // namespace stridecheck::program
