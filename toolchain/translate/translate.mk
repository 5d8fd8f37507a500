# The runtime of translated programs. Cargo builds the translator itself, with the other commands.

RUNTIME_SOURCES := toolchain/translate/runtime

all: build/lib/occlum/translation-runtime

# entry.S has its guards written out, so it does not go through the toolchain's assembler.
build/lib/occlum/translation-runtime: $(wildcard $(RUNTIME_SOURCES)/*) $(TC)/sysroot/window/.built
	@mkdir -p $(@D) $(TC_OBJ)
	@echo "Compiling the runtime of translated programs"
	@clang-22 -c $(RUNTIME_SOURCES)/entry.S -o $(TC_OBJ)/translation-entry.o
	@$(TC)/bin/occlum-gcc -std=gnu23 -D_GNU_SOURCE -O2 -Wall -Wextra -Werror -ffreestanding -fPIC -fvisibility=hidden \
		-mgeneral-regs-only -fno-stack-protector -fno-asynchronous-unwind-tables -fno-jump-tables -shared -nostdlib \
		-Wl,-e,_start,-z,defs,-z,norelro,--build-id=none $(TC_OBJ)/translation-entry.o $(RUNTIME_SOURCES)/*.c -o $@
	@chmod 644 $@
