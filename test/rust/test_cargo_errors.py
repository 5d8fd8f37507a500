"""What occlum-cargo says before it builds anything. A script stands in for rustc."""

import pytest


@pytest.fixture
def with_rustc(cargo, tmp_path):
    def run_cargo(*arguments, release="1.95.0", llvm="22.1.2", **environment):
        rustc = tmp_path / "rustc"
        version = f"rustc {release}\nrelease: {release}\n" + (f"LLVM version: {llvm}\n" if llvm else "")
        rustc.write_text(f"#!/bin/sh\nif [ $1 = -vV ]; then printf '{version}'; else echo '{tmp_path}'; fi\n")
        rustc.chmod(0o755)
        result = cargo(*arguments, **{"RUSTC": str(rustc), "OCCLUM_CACHE": str(tmp_path / "cache"), **environment})
        assert result.returncode == 1
        assert result.stderr.startswith("occlum-cargo: error: ")
        return result.stderr

    return run_cargo


def test_a_newer_llvm_is_refused(with_rustc):
    message = with_rustc("build", release="1.200.0", llvm="40.1.0")
    assert "rustc 1.200.0 has LLVM 40.1.0" in message
    assert "use an older Rust" in message


def test_a_rustc_without_llvm_is_refused(with_rustc):
    assert "names no LLVM version" in with_rustc("build", llvm=None)


def test_a_missing_standard_library_is_explained(with_rustc, tmp_path):
    message = with_rustc("build", "--offline")
    assert "rustup target add x86_64-unknown-linux-musl" in message
    assert "rust-web-src" in message
    assert [path.name for path in (tmp_path / "cache/rust/plain").iterdir()] == [".lock"]


def test_a_cache_that_cannot_be_made_is_explained(with_rustc, tmp_path):
    (tmp_path / "file").touch()
    assert "set OCCLUM_CACHE" in with_rustc("build", "--offline", OCCLUM_CACHE=str(tmp_path / "file"))


@pytest.mark.parametrize("option", [["--target", "wasm32-wasip1"], ["--target=wasm32-wasip1"]])
def test_another_target_is_refused(with_rustc, option):
    assert "not 'wasm32-wasip1'" in with_rustc("build", *option)


def test_install_does_not_replace_the_users_own_programs(with_rustc):
    assert "--root image" in with_rustc("--color", "never", "install", "ripgrep", CARGO_INSTALL_ROOT="")


def test_a_missing_rustc_is_explained(with_rustc):
    assert "install Rust with rustup" in with_rustc("build", RUSTC="no-such-rustc")


def test_commands_that_compile_nothing_need_no_standard_library(cargo, tmp_path):
    cache = tmp_path / "cache"
    assert "usage: occlum-cargo" in cargo("--help", OCCLUM_CACHE=str(cache)).check().stdout
    assert cargo("--version", OCCLUM_CACHE=str(cache)).check().stdout.startswith("cargo 1.")
    cargo("new", "--vcs", "none", "hello", cwd=tmp_path, OCCLUM_CACHE=str(cache)).check()
    assert (tmp_path / "hello/src/main.rs").exists()
    assert not cache.exists()
