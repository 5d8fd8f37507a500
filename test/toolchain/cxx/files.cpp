// Streams and std::filesystem.
#include "../../support/check.h"

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <random>
#include <set>
#include <sstream>

namespace fs = std::filesystem;

int main() {
  CHECK(fs::create_directories("a/b") && !fs::create_directory("a"));
  std::ofstream("a/b/née") << std::setw(5) << 42 << ' ' << std::hex << 255 << ' ' << 2.5L << '\n';
  fs::create_symlink("b/née", "a/link");
  CHECK(fs::copy_file("a/link", "a/copy") && fs::file_size("a/copy") == 13 && fs::equivalent("a/link", "a/b/née"));

  std::stringstream text;
  text << std::ifstream("a/copy").rdbuf();
  int decimal, hexadecimal;
  double fraction;
  CHECK(text >> decimal >> std::hex >> hexadecimal >> fraction);
  CHECK(decimal == 42 && hexadecimal == 255 && fraction == 2.5 && !(text >> decimal));

  std::set<std::string> names;
  for (const fs::directory_entry &entry : fs::recursive_directory_iterator("a"))
    names.insert(entry.path());
  CHECK((names == std::set<std::string>{"a/b", "a/b/née", "a/copy", "a/link"}));

  std::error_code code;
  try {
    fs::rename("missing", "a/other");
  } catch (const fs::filesystem_error &error) {
    code = error.code();
  }
  CHECK(code == std::errc::no_such_file_or_directory && fs::remove_all("a") == 5);

  std::random_device random;
  CHECK(random() != random() || random() != random());
  CHECK(std::cout << "done" << std::endl);
}
