#pragma once

#include <rapidcheck.h>
#include <cstddef>
#include <functional>
#include <stridecheck/search/typed_case.hpp>
#include <utility>
#include <vector>

namespace stridecheck::detail {

/// A drawn value with its generator's own shrinks.
template <class Case>
Drawn<Case> drawn_from(const rc::Shrinkable<Case>& shrinkable) {
  return {shrinkable.value(), [shrinkable] {
            std::vector<Drawn<Case>> smaller;
            rc::Seq<rc::Shrinkable<Case>> shrinks = shrinkable.shrinks();
            for (std::size_t taken = 0; taken < most_default_candidates; ++taken) {
              const auto next = shrinks.next();
              if (!next) break;
              try {
                smaller.push_back(drawn_from(*next));
              } catch (const rc::GenerationFailure&) {
                continue;  // A shrink may fail a condition of its generator, and is then no candidate.
              } catch (const rc::detail::CaseResult&) {
                continue;  // RC_PRE throws this for the same reason.
              }
            }
            return smaller;
          }};
}

/// Gives the generator of a property whose `generate` returns an `rc::Gen`.
template <class P>
struct RapidCheckGenerator {
  using Case = typename P::Case;

  static std::function<Drawn<Case>(const DrawKey&)> of(const DrawRequest& request) {
    return [generator = rc::Gen<Case>(P::generate(request))](const DrawKey& key) -> Drawn<Case> {
      const rc::Shrinkable<Case> shrinkable = generator(rc::Random(key), rc::kNominalSize);
      if constexpr (HasOwnShrink<P>) {
        return {shrinkable.value()};
      } else {
        return drawn_from(shrinkable);
      }
    };
  }
};

}  // namespace stridecheck::detail
