# Builds the relocatable toolchain tree, build/toolchain/. docs/internals/toolchain-parts.md describes its parts.

TC := build/toolchain
TC_OBJ := build/toolchain-objects

# Expanded only in recipes, since LLVM may not be installed yet when make reads this file.
LLVM_CONFIG := llvm-config-22
TC_CXX := clang++-22
TC_CXXFLAGS = -std=c++20 -O1 -fPIC -fno-exceptions -Wall -Wextra -Werror -MMD -MP \
	-isystem $(shell $(LLVM_CONFIG) --includedir) -DLLVM_BINDIR='"$(shell $(LLVM_CONFIG) --bindir)"'
# Loading the shared LLVM library would take longer than most runs of these programs do.
tc_link = $(TC_CXX) -fuse-ld=lld -o $@ $^ -s -static-libstdc++ -static-libgcc -Wl,--gc-sections,--as-needed \
	$(shell $(LLVM_CONFIG) --link-static --ldflags --libs $(1)) -l:libz.so.1 -l:libzstd.so.1
tc_objects = $(patsubst toolchain/%.cpp,$(TC_OBJ)/%.o,$(wildcard $(addprefix toolchain/,$(1))))

TC_NATIVE_TOOLS := $(TC)/bin/occlum-gcc $(TC)/lib/interposition.so $(TC)/libexec/ld
TC_TOOLS := $(TC_NATIVE_TOOLS) $(TC)/lib/occlum-pass.so $(TC)/lib/mpx.ld $(TC)/libexec/as
TC_PATCHES := $(sort $(wildcard musl-patches/*.patch))
# The native reference shares the patches that have nothing to do with guards, so that comparisons measure only those.
TC_NATIVE_PATCHES := $(sort $(wildcard musl-patches/*-speed-*.patch musl-patches/*-add-*.patch))

.PHONY: toolchain
all: toolchain
toolchain: $(addprefix build/bin/occlum-,gcc g++ native-gcc native-g++)
toolchain: $(patsubst %,$(TC)/sysroot/%/.built-c++,window mpx native)
toolchain: $(patsubst toolchain/%,$(TC)/%,$(wildcard toolchain/share/*))

include toolchain/shield/shield.mk

$(TC_OBJ)/%.o: toolchain/%.cpp
	@mkdir -p $(@D)
	@echo "Compiling $<"
	@$(TC_CXX) $(TC_CXXFLAGS) -c $< -o $@

-include $(wildcard $(TC_OBJ)/*/*.d $(TC_OBJ)/*/*/*.d)

$(TC)/bin/occlum-gcc: $(call tc_objects,driver/Compiler.cpp driver/Flags.cpp driver/Shields.cpp driver/Command.cpp)
	@mkdir -p $(@D)
	@$(call tc_link,support)

$(TC)/libexec/ld: $(call tc_objects,driver/Link*.cpp driver/Command.cpp)
	@mkdir -p $(@D)
	@$(call tc_link,object)

$(TC)/libexec/as: $(call tc_objects,as/*.cpp driver/Command.cpp)
	@mkdir -p $(@D)
	@$(call tc_link,x86asmparser x86disassembler x86desc x86info)

$(TC)/lib/occlum-pass.so: $(call tc_objects,pass/*.cpp)
$(TC)/lib/interposition.so: $(call tc_objects,pass/interposition/*.cpp)
$(TC)/lib/occlum-pass.so $(TC)/lib/interposition.so:
	@mkdir -p $(@D)
	@$(TC_CXX) -fuse-ld=lld -shared -s -o $@ $^

$(TC)/bin/occlum-g++ $(TC)/bin/occlum-native-gcc $(TC)/bin/occlum-native-g++: | $(TC)/bin/occlum-gcc
	@ln -sf occlum-gcc $@

$(TC)/lib/host-entry.o: toolchain/driver/host-entry.s
	@mkdir -p $(@D)
	@$(TC_CXX) -c $< -o $@

$(TC)/lib/mpx.ld: toolchain/driver/mpx.ld
	@install -D -m 644 $< $@

$(TC)/sysroot/window/.built $(TC)/sysroot/mpx/.built: $(TC)/sysroot/%/.built: toolchain/build-sysroot $(TC_PATCHES) $(TC_TOOLS) \
		| $(TC)/lib/host-entry.o
	@GUARDS=$* toolchain/build-sysroot $(TC)/bin/occlum-gcc $(@D) $(TC_OBJ)/sysroot-$* $(TC_PATCHES)
	@touch $@

$(TC)/sysroot/native/.built: toolchain/build-sysroot $(TC_NATIVE_PATCHES) | $(TC)/bin/occlum-native-gcc $(TC_NATIVE_TOOLS)
	@toolchain/build-sysroot $(TC)/bin/occlum-native-gcc $(@D) $(TC_OBJ)/sysroot-native $(TC_NATIVE_PATCHES)
	@touch $@

$(TC)/sysroot/%/.built-c++: $(TC)/sysroot/%/.built $(wildcard toolchain/cxx/*)
	@GUARDS=$(filter-out native,$*) toolchain/cxx/build-runtime \
		$(TC)/bin/occlum-$(if $(filter native,$*),native-)gcc $(@D) $(TC_OBJ)/c++-$*
	@touch $@

$(TC)/share/%: toolchain/share/%
	@install -D -m 644 $< $@

build/bin/occlum-gcc build/bin/occlum-g++: | $(TC)/sysroot/window/.built
build/bin/occlum-native-gcc build/bin/occlum-native-g++: | $(TC)/sysroot/native/.built
$(addprefix build/bin/occlum-,gcc g++ native-gcc native-g++): build/bin/%: | $(TC)/bin/%
	@mkdir -p $(@D)
	@ln -sf ../toolchain/bin/$* $@
