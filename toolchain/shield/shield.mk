# Adds shields to the toolchain's tree: the headers, which hold the runtime too, and the generator of stubs.

SHIELD_FILES := $(patsubst toolchain/%,$(TC)/lib/%,$(wildcard $(addprefix toolchain/shield/,include/occlum/*.h occlum_shield/*.py)))
# What a rule that uses --shield, --use-shield or <occlum/shield.h> depends on, beside the compiler.
SHIELD_TOOLS := $(TC)/libexec/shield-generator $(SHIELD_FILES)

.PHONY: shield-tools
toolchain shield-tools: $(SHIELD_TOOLS)

$(TC)/libexec/shield-generator: toolchain/shield/launcher
	@install -D $< $@

$(SHIELD_FILES): $(TC)/lib/%: toolchain/%
	@install -D -m 644 $< $@
