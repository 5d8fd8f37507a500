# Attested TLS. docs/guide/attested-tls.md describes it.

# What the keys shield compiles to make certificates.
ATTESTED_SOURCES := shields/attested/certificate.c
