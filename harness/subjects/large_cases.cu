#include <stridecheck/large_cases.cuh>
