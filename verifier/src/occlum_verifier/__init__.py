"""Checks that an x86-64 program stays inside its domain, whoever built it. docs/reference/verifier.md has the rules."""
