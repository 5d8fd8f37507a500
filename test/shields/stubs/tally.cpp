#include "tally.h"

#include <set>
#include <string>

struct tally {
  std::set<std::string> words;
};

tally *tally_new() { return new tally; }

size_t tally_add(tally *self, const char *word) {
  self->words.insert(word);
  return self->words.size();
}

void tally_free(tally *self) { delete self; }
