#pragma once

#include <iostream>
#include <stridecheck/support/files.hpp>
#include <stridecheck/support/json.hpp>
#include <string>

#include "commands.hpp"
#include "edition.hpp"

namespace stridecheck::program {

/// With `--json -`, standard output holds the JSON alone.
inline std::ostream& text_stream(const Arguments& arguments) { return arguments.json == "-" ? std::cerr : std::cout; }

inline void write_json(const std::string& file, const Json& json) {
  if (file == "-") {
    std::cout << detail::readable_text(json) << '\n' << std::flush;
  } else if (!file.empty()) {
    detail::write_document(file, json);
  }
}

inline Json machine_json(const Machine& machine) {
  return {{"libtorch", machine.torch}, {"nccl", machine.nccl}, {"gpus", machine.gpus}};
}

}  // namespace stridecheck::program
