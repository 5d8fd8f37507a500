// Reads and maps programs and shared objects. It checks only that a file is of the right kind: signatures and the
// verifier's rules play no part.

#include "runner.h"

enum { ABI_NOTE = 1, INTERPRETER_NOTE = 2 };

static void read_notes(int fd, const Elf64_Phdr *segment, struct object *object) {
  word alignment = segment->p_align == 8 ? 8 : 4;
  for (word at = 0; at < segment->p_filesz;) {
    struct {
      Elf64_Nhdr header;
      char owner[8];
      uint32_t words[2];
    } note = {};
    if (SYS(pread64, fd, &note, sizeof note, segment->p_offset + at) < (long)sizeof note.header)
      return;
    if (note.header.n_namesz == sizeof "Occlum" && same_text(note.owner, "Occlum")) {
      object->has_interpreter |= note.header.n_type == INTERPRETER_NOTE;
      if (note.header.n_type == ABI_NOTE) {
        object->abi_version = note.words[0];
        object->guard_kind = note.words[1];
      }
    }
    at = __builtin_align_up(at + sizeof note.header + note.header.n_namesz, alignment);
    at = __builtin_align_up(at + note.header.n_descsz, alignment);
  }
}

/// A page of a mapping that lies past the end of its file would raise SIGBUS.
static bool is_in_file(int fd, const Elf64_Phdr *segment) {
  char last;
  return segment->p_filesz == 0 || SYS(pread64, fd, &last, 1, segment->p_offset + segment->p_filesz - 1) == 1;
}

long read_object(int fd, struct object *object) {
  *object = (struct object){.start = WINDOW};
  Elf64_Ehdr *header = &object->header;
  if (SYS(pread64, fd, header, sizeof *header, 0) == -EBADF)
    return -EBADF;
  word size = header->e_phnum * sizeof(Elf64_Phdr);
  if (!same_bytes(header->e_ident, ELFMAG, SELFMAG) || size > sizeof object->segments ||
      SYS(pread64, fd, object->segments, size, header->e_phoff) != (long)size)
    return -ENOEXEC;

  for (Elf64_Phdr *segment = object->segments; segment < object->segments + header->e_phnum; segment++) {
    if (segment->p_type == PT_NOTE)
      read_notes(fd, segment, object);
    if (segment->p_type != PT_LOAD)
      continue;
    if (segment->p_vaddr < object->end || segment->p_vaddr >= WINDOW || segment->p_memsz >= WINDOW ||
        segment->p_filesz > segment->p_memsz || !is_in_file(fd, segment))
      return -ENOEXEC;
    if (object->start == WINDOW)
      object->start = page_down(segment->p_vaddr);
    object->end = page_up(segment->p_vaddr + segment->p_memsz);
  }
  return 0;
}

static long map_segment(int fd, const Elf64_Phdr *segment, word bias) {
  int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
  word address = bias + segment->p_vaddr, start = page_down(address), file_end = address + segment->p_filesz;
  long result = map_zeros(start, page_up(address + segment->p_memsz) - start, protection, MAP_FIXED);
  if (result < 0 || segment->p_filesz == 0)
    return result;
  result = SYS(mmap, start, file_end - start, protection, MAP_PRIVATE | MAP_FIXED, fd, page_down(segment->p_offset));
  if (result >= 0 && protection & PROT_WRITE)
    memset((void *)file_end, 0, page_up(file_end) - file_end);
  return result;
}

long map_segments(int fd, const struct object *object, word bias) {
  for (int i = 0; i < object->header.e_phnum; i++) {
    long result = object->segments[i].p_type == PT_LOAD ? map_segment(fd, &object->segments[i], bias) : 0;
    if (result < 0)
      return result;
  }
  return 0;
}

long map_movable(int fd, struct object *object) {
  long result = read_object(fd, object);
  if (result < 0)
    return result;
  if (object->abi_version != ABI_VERSION || object->guard_kind != WINDOW_GUARDS || object->start != 0)
    return -ENOEXEC;
  // As in the LibOS, code stays in the low 2 GiB.
  long bias = map_zeros(0, object->end, PROT_NONE, MAP_32BIT);
  if (bias < 0)
    return bias;
  if ((result = map_segments(fd, object, bias)) < 0) {
    SYS(munmap, bias, object->end);
    return result;
  }
  return bias;
}
