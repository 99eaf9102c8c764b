# docs/development.md explains each target.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
TIERS := pure api browser slurm cluster
PARTS := plugin recordings faults flapping large healthy smallest scale saturated collector webhook operator metrics report probe

# files PATTERN: the checkout's own files of one kind.
files = $$(find * -path target -prune -o -name '$(1)' -print)

.PHONY: build plugin image package check-package bench bench-operator bench-webhook debug demo campaign test lint

build: plugin
	packaging/binary.sh dist/libnccl-profiler-scope.so dist/ncclscope
	ln -sf ncclscope dist/kubectl-ncclscope

plugin:
	plugin/build.sh dist/libnccl-profiler-scope.so

bench: build debug
	@e2e/bench.sh $(PARTS)

bench-operator bench-webhook: bench-%: build
	@e2e/bench.sh $*

# Asking for examples resolves features as the tests do, so that each dependency is compiled once for both.
debug:
	cargo build --locked --workspace --lib --bins --examples

demo: debug
	@$(TARGET_DIR)/debug/demo

campaign: debug
	@$(TARGET_DIR)/debug/campaign $(FAULTS)

test: debug
	@e2e/test.sh $(TIERS)

image: build
	@image/build.sh dist

package: image
	@packaging/package.sh dist $(IMAGE)

check-package: package debug
	cargo test --locked --workspace --test package -- --test-threads=1

# To cargo, "all targets" leaves out the tests that a plain `cargo test` does not run.
lint:
	cargo fmt --all --check
	bin=$$(e2e/tools/fetch.sh lint) && "$$bin/shellcheck" .ci/run $(call files,*.sh) && \
	  "$$bin/actionlint" -shellcheck "$$bin/shellcheck" .github/workflows/* && \
	  "$$bin/ruff" check && "$$bin/ruff" format --check $(call files,*.py) && "$$bin/mypy" --strict $(call files,*.py)
	bin=$$(e2e/tools/fetch.sh api) && "$$bin/helm" lint --strict charts/*
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo clippy --locked --workspace --test '*' -- --deny warnings
