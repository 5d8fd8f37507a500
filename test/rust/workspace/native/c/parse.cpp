#include <stdexcept>
#include <string>

extern "C" long parse_or(const char *text, long fallback) {
  try {
    return std::stol(text);
  } catch (const std::invalid_argument &) {
    return fallback;
  }
}
