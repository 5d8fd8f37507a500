# The demos, and the third-party programs that they, the tests and the benchmark run.

.PHONY: programs guard-counts demo-mpx demo-shell demo-sqlite demo-lighttpd demo-redis demo-fish demo-gcc test-large
.PHONY: demo-python demo-rust demo-postgresql demo-nginx demo-debian demo-heartbleed demo-webapp

guarded = $(addprefix build/programs/guarded/,$1)
mpx = $(addprefix build/programs/mpx/,$1)
native = $(addprefix build/programs/native/,$1)

build/programs/guarded/%: demos/recipes/%.sh build/toolchain/sysroot/window/.built
	@demos/build-program $@

build/programs/mpx/%: demos/recipes/%.sh build/toolchain/sysroot/mpx/.built
	@demos/build-program $@

build/programs/native/%: demos/recipes/%.sh build/toolchain/sysroot/native/.built
	@demos/build-program $@

# Its configure script runs with the native compiler.
$(call guarded,bash) $(call mpx,bash): | build/toolchain/sysroot/native/.built

# These are C++.
$(call guarded,fish gcc): build/toolchain/sysroot/window/.built-c++ | build/bin/occlum-g++
$(call native,fish gcc): build/toolchain/sysroot/native/.built-c++ | build/toolchain/bin/occlum-native-g++

PYTHON_LIBRARIES := zlib libbz2 liblzma libsqlite3 libffi openssl
$(call guarded,python): $(call guarded,$(PYTHON_LIBRARIES))
$(call native,python): $(call native,$(PYTHON_LIBRARIES))

$(call guarded,nginx): $(call guarded,openssl)
$(call native,nginx): $(call native,openssl)

# Their builds run what they compile.
$(call guarded,python liblzma libsqlite3 nginx postgresql): | build/toolchain/lib/runner

$(call guarded,rg tokio-server): demos/rust/recipe.sh build/toolchain/sysroot/window/.built-c++ $(OCCLUM_CARGO)
$(call guarded,tokio-server): $(wildcard demos/rust/server/Cargo.* demos/rust/server/src/*)
test-large: $(call guarded,rg tokio-server)

programs: $(call guarded,lua bzip2 busybox bash sqlite3) $(call mpx,lua bzip2) $(call native,lua bzip2 busybox bash)

test test-slow: programs

test-slow: $(call guarded,lighttpd redis-server) $(call native,lighttpd redis-server)

test-slow: $(call guarded,nginx lua-dynamic) $(call native,nginx lua-dynamic)

test-slow: $(call guarded,libffi gmp zstd lmdb pycryptodome) $(call native,lmdb)

# OpenSSL's test programs, which its recipe leaves unbuilt.
$(call guarded,openssl-tests/.built): $(call guarded,openssl)
	@echo "Building OpenSSL's tests"
	@PATH="$(CURDIR)/build/toolchain/bin:$$PATH" $(MAKE) -C $(@D) -j"$$(nproc)" build_sw >$(@D).log 2>&1 || \
		{ tail -n 20 $(@D).log; exit 1; }
	@touch $@

test-large: $(call guarded,openssl-tests/.built)

MEASURED := lua bzip2 busybox bash sqlite3 xz mawk dc
test-slow: $(call guarded,$(MEASURED)) $(call native,$(MEASURED))

guard-counts: $(VENV) $(call mpx,lua bzip2 sqlite3)
	@PYTHONPATH=test build/venv/bin/python -m guard_counts

demo: all $(call guarded,lua bzip2) $(call native,lua bzip2)
	@demos/pipeline/run
	@demos/isolation/run

demo-mpx: all $(call mpx,lua bzip2) $(call native,lua bzip2)
	@demos/pipeline/run mpx
	@demos/isolation/run mpx

demo-shell: all $(call guarded,busybox bash)
	@demos/shell/run

demo-sqlite: all $(call guarded,busybox sqlite3)
	@demos/sqlite/run

demo-lighttpd: all $(call guarded,lighttpd)
	@demos/lighttpd/run

demo-redis: all $(call guarded,redis-server)
	@demos/redis/run

demo-postgresql: all $(call guarded,busybox postgresql) $(call native,postgresql)
	@demos/postgresql/run

demo-nginx: all $(call guarded,nginx)
	@demos/nginx/run

demo-fish: all $(call guarded,busybox fish) $(call native,busybox fish)
	@demos/fish/run

demo-rust: all $(call guarded,rg tokio-server)
	@demos/rust/run

demo-gcc: all $(call guarded,busybox gcc binutils) $(call native,gcc binutils)
	@demos/gcc/run

demo-python: all $(call guarded,python)
	@demos/python/run

demo-heartbleed: all
	@demos/heartbleed/run

demo-webapp: all
	@demos/webapp/run

demo-debian: all
	@demos/debian/run

# These take an hour of one core to build.
LARGE := fish gcc binutils python postgresql
test-large: $(call guarded,$(LARGE)) $(call native,$(LARGE))

test-large: all programs $(VENV)
	build/venv/bin/python -m pytest -m large $(PYTEST_ARGS)
