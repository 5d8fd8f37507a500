/* The end of medium.c, after bzip2's library: packs standard input, unpacks it, and says whether it came back. */
enum { LIMIT = 1 << 20 };

int main(void) {
  static char text[LIMIT], packed[2 * LIMIT], unpacked[LIMIT];
  unsigned size = fread(text, 1, LIMIT, stdin), packed_size = sizeof packed, unpacked_size = sizeof unpacked;
  if (BZ2_bzBuffToBuffCompress(packed, &packed_size, text, size, 9, 0, 0) != BZ_OK ||
      BZ2_bzBuffToBuffDecompress(unpacked, &unpacked_size, packed, packed_size, 0, 0) != BZ_OK ||
      unpacked_size != size || memcmp(text, unpacked, size) != 0)
    return 1;
  printf("%u bytes packed into %u, and back\n", size, packed_size);
}
