// Each object that includes this has its own information about these types, and exports none of it.
struct Base {
  virtual ~Base() = default;
};
struct Derived : Base {};

namespace {
struct Private {};
} // namespace
