#pragma once

#include <stridecheck/property.hpp>
#include <string>

#include "catalogue.hpp"

namespace stridecheck::program {

template <Property P, class Subject>
Entry entry_for() {
  const auto subject = detail::subject_facts<P, Subject>();
  return {std::string(P::name), subject.name, subject.device,
          [subject](const detail::RunInputs& inputs) { return detail::run_suite<P>(subject, inputs); }};
}

}  // namespace stridecheck::program
