"""Makes the stubs of a shield from its header. docs/internals/toolchain-parts.md describes them."""
