// Throws an exception that nothing catches.

namespace shop {

template <typename Item> struct Till {
  __attribute__((noinline)) void sell(Item count) {
    if (count > 0)
      throw count; // sell
  }
};

} // namespace shop

int main(int count, char **) {
  shop::Till<int>().sell(count);
  return 0;
}
