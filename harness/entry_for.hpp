#pragma once

#include <stridecheck/property.hpp>
#include <string>

#include "catalogue.hpp"

namespace stridecheck::program {

template <Property P>
Entry entry_of(const detail::SubjectFacts<typename P::Case>& subject) {
  const auto run = [subject](const detail::RunInputs& inputs) { return detail::run_suite<P>(subject, inputs); };
  const auto read = [](const detail::StoredCase& stored) {
    try {
      static_cast<void>(stored.read<P>(Json::object()));
    } catch (const detail::BeyondSubject&) {
      return;  // The real subject may have it.
    }
  };
  return {std::string(P::name), subject.name, subject.device, run, /*by_default=*/true, read};
}

template <Property P, class Subject>
Entry entry_for() {
  return entry_of<P>(detail::subject_facts<P, Subject>());
}

}  // namespace stridecheck::program
