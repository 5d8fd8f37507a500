// Lets the guest's own dynamic linker load libraries.
//
// It maps a library's whole span first, and then each segment over that. At the first mapping the LibOS loads the
// translation, which has all the segments in place, so the others have nothing left to do.

#include "runtime.h"

#include <elf.h>
#include <errno.h>
#include <sys/mman.h>

bool interpreter_is_musl;

// The library whose segments are being mapped. Each dynamic linker loads one at a time.
static const struct descriptor *loading;

static uintptr_t page_up(uintptr_t address) { return (address + PAGE - 1) & -PAGE; }

// The object that has `address` among the guest's segments, or just at their end.
static const struct descriptor *guest_at(uintptr_t address) {
  const struct descriptor *object = object_at(address);
  return object && address <= bias_of(object) + object->end ? object : nullptr;
}

// musl does not mark its mappings, but the first is just as long as the segments' span.
static bool spans_segments(long fd, size_t length) {
  static union {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
  } header;
  uint32_t magic = 0;
  if (call6(__NR_pread64, fd, (long)&magic, sizeof magic, 0, 0, 0) < 0 || magic != 0x464C457F)
    return false;
  if (call6(__NR_pread64, fd, (long)&header, sizeof header.file, 0, 0, 0) != sizeof header.file)
    return false;
  uintptr_t start = UINTPTR_MAX, end = 0, offset = header.file.e_phoff;
  for (unsigned count = header.file.e_phnum; count--; offset += sizeof header.segment) {
    if (call6(__NR_pread64, fd, (long)&header, sizeof header.segment, offset, 0, 0) != sizeof header.segment)
      return false;
    if (header.segment.p_type == PT_LOAD) {
      start = start == UINTPTR_MAX ? header.segment.p_vaddr & -PAGE : start;
      end = page_up(header.segment.p_vaddr + header.segment.p_memsz);
    }
  }
  return length == end - start;
}

static bool starts_library(size_t length, long flags, long fd) {
  if (flags & MAP_ANONYMOUS || (flags & MAP_TYPE) != MAP_PRIVATE)
    return false;
  return flags & MAP_DENYWRITE || (interpreter_is_musl && !(flags & MAP_FIXED) && spans_segments(fd, length));
}

// Once a library has asked for executable stacks, its thread library asks for each, and most never run code there.
static long without_idle_execute(long rights) { return has_executable_stacks ? rights & ~PROT_EXEC : rights; }

long map(uintptr_t address, size_t length, long rights, long flags, long fd, long offset, const uintptr_t *stack) {
  if (flags & MAP_FIXED && loading && guest_at(address) == loading) {
    if (flags & MAP_ANONYMOUS && page_up(address + length) == bias_of(loading) + loading->end)
      loading = nullptr;
    return address;
  }
  if (starts_library(length, flags, fd)) {
    long headers = call3(MAP_TRANSLATION, fd, 0, 0);
    if (headers >= 0) {
      // glibc has reserved this, to align the library.
      if (flags & MAP_FIXED)
        call3(__NR_munmap, address, length, 0);
      loading = add_object(headers);
      return bias_of(loading) + (loading->start & -PAGE);
    }
    if (headers == -EACCES)
      report_untranslated(fd);
    else if (headers == -ENOMEM)
      report_full_window(length);
    return headers;
  }
  long result = call6(__NR_mmap, address, length, flags & MAP_STACK ? rights & ~PROT_EXEC : rights, flags, fd, offset);
  if (result == -EACCES && rights & PROT_EXEC)
    report_generated_code(stack);
  else if (result == -ENOMEM && length >> 31)
    report_full_window(length);
  return result;
}

long protect(uintptr_t address, size_t length, long rights, const uintptr_t *stack) {
  const struct descriptor *object = guest_at(address);
  if (object) {
    uintptr_t start = address - bias_of(object);
    // Each change of rights costs exits, at each start of the program.
    bool is_relro = rights == PROT_READ && start == object->relro_start && start + length == object->relro_end;
    if (is_relro && object == loading)
      loading = nullptr;
    if (is_relro || (rights == PROT_NONE && object == loading))
      return 0;
    if (!(rights & PROT_WRITE))
      rights &= ~PROT_EXEC;
  } else if (rights & PROT_GROWSDOWN && rights & PROT_EXEC) {
    return 0;
  } else if (rights == (PROT_READ | PROT_WRITE | PROT_EXEC)) {
    rights = without_idle_execute(rights);
  }
  long result = call3(__NR_mprotect, address, length, rights);
  if (result == -EACCES && rights & PROT_EXEC)
    report_generated_code(stack);
  return result;
}

// A library stays, and has its data reset if it is loaded again.
long unmap(uintptr_t address, size_t length) {
  const struct descriptor *object = guest_at(address);
  if (object) {
    uintptr_t start = address - bias_of(object);
    if (start == object->end || (start == (object->start & -PAGE) && page_up(start + length) == object->end))
      return 0;
  }
  return call3(__NR_munmap, address, length, 0);
}
