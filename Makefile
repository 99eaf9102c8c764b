# docs/development.md explains each target.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build debug

build:
	cargo build --locked --release --package ncclscope --package ncclscope-plugin
	install -D $(TARGET_DIR)/release/ncclscope dist/ncclscope
	install -m 644 $(TARGET_DIR)/release/libnccl_profiler_scope.so dist/libnccl-profiler-scope.so

# Asking for examples resolves features as the tests do, so that each dependency is compiled once for both.
debug:
	cargo build --locked --workspace --lib --bins --examples
