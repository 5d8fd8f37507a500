# The keys shield, its provider for OpenSSL, and occlum-key. `occlum key` copies them from build/lib/occlum/keys.

KEYS_LIB := build/lib/occlum/keys
KEYS_OBJ := build/shields
KEYS_OPENSSL := $(call guarded,openssl)
KEYS_CFLAGS := -std=gnu23 -D_GNU_SOURCE -O2 -Wall -Wextra -Werror -I$(KEYS_OBJ)/stubs
KEYS_CC := $(TC)/bin/occlum-gcc $(KEYS_CFLAGS) -isystem $(KEYS_OPENSSL)/usr/include
# With its entry named, a program leaves out the stub that runs it on Linux, which holds the path of this checkout.
KEYS_PROGRAM := -static -Wl,--entry=_start
KEYS_STUBS := $(KEYS_OBJ)/stubs/keys_stubs.c
KEYS_HEADERS := $(wildcard shields/keys/*.h)
KEYS_PROVIDER := $(addprefix shields/keys/provider/,provider.c decoder.c manager.c signature.c) $(KEYS_STUBS)
KEYS_MODULE := shields/keys/provider/module.c $(KEYS_PROVIDER) -fPIC -fvisibility=hidden -shared -Wl,-z,defs -lcrypto

.PHONY: keys
all: keys
keys: $(addprefix $(KEYS_LIB)/,program occlum-key guarded-provider.so glibc-provider.so libocclum-keys.a)
keys: $(KEYS_OBJ)/libssl.a

# The objects of the shared libraries serve for the static ones too, so OpenSSL is compiled once.
$(KEYS_OBJ)/libcrypto.a: members := -name 'libcrypto-shlib-*.o' -o -name 'libdefault-lib-*.o' -o -name 'libcommon-lib-*.o'
$(KEYS_OBJ)/libssl.a: members := -name 'libssl-shlib-*.o'
$(KEYS_OBJ)/libcrypto.a $(KEYS_OBJ)/libssl.a: $(KEYS_OPENSSL)
	@mkdir -p $(@D)
	@rm -f $@
	@find $(KEYS_OPENSSL)-tests $(members) | LC_ALL=C sort | xargs ar qcsD $@

$(KEYS_STUBS): shields/keys/keys.h $(SHIELD_TOOLS) $(TC)/sysroot/window/.built
	@mkdir -p $(@D)
	@$(TC)/bin/occlum-gcc --use-shield=$< --emit-stubs=$(@D)

$(KEYS_LIB)/program: $(wildcard shields/keys/shield/* shields/attested/certificate.h) $(ATTESTED_SOURCES) $(KEYS_HEADERS) \
		$(KEYS_OBJ)/libcrypto.a $(SHIELD_TOOLS)
	@mkdir -p $(@D)
	@echo "Compiling the keys shield"
	@$(KEYS_CC) --shield=shields/keys/keys.h $(KEYS_PROGRAM) $(filter %.c %.a,$^) -o $@

$(KEYS_LIB)/occlum-key: shields/keys/tool/occlum-key.c $(KEYS_HEADERS) $(KEYS_STUBS)
	@mkdir -p $(@D)
	@$(KEYS_CC) $(KEYS_PROGRAM) $(filter %.c,$^) -o $@

$(addprefix $(KEYS_LIB)/,guarded-provider.so glibc-provider.so libocclum-keys.a): $(wildcard shields/keys/provider/*) \
		$(KEYS_HEADERS) $(KEYS_STUBS) $(KEYS_OPENSSL)

$(KEYS_LIB)/guarded-provider.so:
	@mkdir -p $(@D)
	@$(KEYS_CC) -L$(KEYS_OPENSSL)/usr/lib $(KEYS_MODULE) -o $@
	@chmod 644 $@

# An ordinary Linux library, for Debian's OpenSSL. `occlum build` translates it.
$(KEYS_LIB)/glibc-provider.so:
	@mkdir -p $(@D)
	@clang-22 $(KEYS_CFLAGS) $(KEYS_MODULE) -o $@
	@chmod 644 $@

# One object, so that the one symbol that a link asks for brings all of it.
$(KEYS_LIB)/libocclum-keys.a:
	@mkdir -p $(@D)
	@$(KEYS_CC) -fPIC -r -nostdlib shields/keys/provider/builtin.c $(KEYS_PROVIDER) -o $(KEYS_OBJ)/occlum-keys.o
	@rm -f $@
	@ar qcsD $@ $(KEYS_OBJ)/occlum-keys.o
