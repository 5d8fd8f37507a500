/* A program with SIZE bytes in its loaded segments. A thirty-second of them are writable, about as in real programs.
 * It reads one byte of each part, so a system that loads pages on demand has almost nothing to do. */
#define TEXT(value) #value
#define ARRAY(section, name, size)                                                                                     \
  __asm__(".pushsection " section "\n" #name ": .fill " TEXT(size) ", 1, 0xA5\n.popsection");                          \
  extern volatile unsigned char name[] __attribute__((visibility("hidden")))

#define WRITABLE_SIZE (SIZE / 32)
#define CONSTANT_SIZE (SIZE - WRITABLE_SIZE)

ARRAY(".rodata", constants, CONSTANT_SIZE);
ARRAY(".data", variables, WRITABLE_SIZE);

int main(void) { return constants[CONSTANT_SIZE - 1] != 0xA5 || variables[WRITABLE_SIZE - 1] != 0xA5; }
