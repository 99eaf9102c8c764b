# The image that `make image` packs, for those who would rather build with Docker. See docs/install.md.

FROM rust:1.95-bookworm AS build
# With pip the build fetches glibc 2.17 to link against. With CI set, it fails if it cannot.
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN CI=true make build && image/root.sh dist /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/ncclscope"]
