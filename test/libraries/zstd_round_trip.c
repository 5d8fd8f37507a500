/* Compresses text that has only literals to offer, and decodes it with the assembly and with the C that it replaces. */
#include "../support/check.h"

#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

static char text[1 << 20], packed[2 << 20], unpacked[sizeof text];

/* The link wraps the two loops in assembly, to show that they run. */
#define WRAP(name)                                                                                                     \
  void __real_##name(void *arguments);                                                                                 \
  void __wrap_##name(void *arguments) { __real_##name(arguments), ran |= 1 << __COUNTER__; }
static int ran;
WRAP(HUF_decompress4X1_usingDTable_internal_fast_asm_loop)
WRAP(HUF_decompress4X2_usingDTable_internal_fast_asm_loop)

int main(void) {
  ZSTD_DCtx *context = ZSTD_createDCtx();
  for (int letters = 3; letters < 250; letters *= 3)
    for (size_t size = 1000; size <= sizeof text; size *= 10) {
      for (size_t i = 0; i < size; i++)
        text[i] = rand() % (1 + rand() % letters);
      size_t packed_size = ZSTD_compress(packed, sizeof packed, text, size, 1);
      CHECK(!ZSTD_isError(packed_size));
      for (int in_c = 0; in_c < 2; in_c++) {
        memset(unpacked, 0xFF, size);
        CHECK(!ZSTD_isError(ZSTD_DCtx_setParameter(context, ZSTD_d_disableHuffmanAssembly, in_c)));
        CHECK(ZSTD_decompressDCtx(context, unpacked, sizeof unpacked, packed, packed_size) == size);
        CHECK(memcmp(text, unpacked, size) == 0);
      }
    }
  CHECK(ran == 3);
}
