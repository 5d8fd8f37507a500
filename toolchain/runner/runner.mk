# The runner, with which Linux runs a guarded program during a build. docs/internals/runner.md describes it.

toolchain: $(TC)/lib/runner
build/bin/occlum-gcc build/bin/occlum-g++: | $(TC)/lib/runner

# The gate keeps the program's vector registers by never using them.
$(TC)/lib/runner: $(wildcard toolchain/runner/*.[chS] toolchain/runner/*.ld)
	@mkdir -p $(@D)
	@echo "Compiling the runner"
	@clang-22 -std=gnu23 -O2 -Wall -Wextra -Werror -ffreestanding -fPIE -mgeneral-regs-only -fno-stack-protector \
		-fno-asynchronous-unwind-tables -nostdlib -static-pie -fuse-ld=lld -Wl,--build-id=none \
		-T toolchain/runner/runner.ld $(filter %.c %.S,$^) -o $@
