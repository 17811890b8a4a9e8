#pragma once

#include <stridecheck/property.hpp>
#include <string>

#include "catalogue.hpp"

namespace stridecheck::program {

template <Property P>
Entry entry_of(const detail::SubjectFacts<typename P::Case>& subject) {
  return {std::string(P::name), subject.name, subject.device,
          [subject](const detail::RunInputs& inputs) { return detail::run_suite<P>(subject, inputs); }};
}

template <Property P, class Subject>
Entry entry_for() {
  return entry_of<P>(detail::subject_facts<P, Subject>());
}

}  // namespace stridecheck::program
