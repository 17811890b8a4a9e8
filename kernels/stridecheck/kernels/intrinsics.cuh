#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// What a GPU does in one instruction, each with a plain form so that the same code runs on the CPU.
namespace stridecheck::detail {

// Selectors for `pick_bytes`.
inline constexpr std::uint32_t low_bytes = 0x0040;  // They become the result's low half.
inline constexpr std::uint32_t odd_bytes = 0x7531;
inline constexpr std::uint32_t low_halves = 0x5410;
inline constexpr std::uint32_t high_halves = 0x7632;

/// Each hexadecimal digit of `selector` names a byte of the result: 0 to 3 are `first`'s, and 4 to 7 are `second`'s.
__host__ __device__ inline std::uint32_t pick_bytes(std::uint32_t first, std::uint32_t second, std::uint32_t selector) {
#ifdef __CUDA_ARCH__
  return __byte_perm(first, second, selector);
#else
  const std::uint64_t both = (std::uint64_t{second} << 32) | first;
  std::uint32_t picked = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const std::uint32_t source = (selector >> (4 * byte)) & 7;
    picked |= static_cast<std::uint32_t>((both >> (8 * source)) & 0xFF) << (8 * byte);
  }
  return picked;
#endif
}

/// The upper half of a product. Written in 64 bits, it can cost a GPU a second instruction.
__host__ __device__ inline std::uint32_t high_product(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<std::uint32_t>((std::uint64_t{a} * b) >> 32);
#endif
}

/// `a * b + c`. In plain C++, nvcc regroups it with the arithmetic around it, which costs each lane an instruction.
__host__ __device__ inline std::uint32_t multiply_add(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
#ifdef __CUDA_ARCH__
  std::uint32_t result = 0;
  asm("mad.lo.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
#else
  return a * b + c;
#endif
}

}  // namespace stridecheck::detail
