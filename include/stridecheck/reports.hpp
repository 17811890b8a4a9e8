#pragma once

// Results as JSON, JUnit XML and HTML. These need no LibTorch.

#include <stridecheck/check.hpp>
#include <stridecheck/report/html_report.hpp>
#include <stridecheck/report/junit_report.hpp>
