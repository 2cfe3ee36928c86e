# Both bases are Debian 13, so the binary finds the C library that it was linked against.
ARG BUILD_BASE=docker.io/library/rust:1.95-trixie
ARG RUN_BASE=gcr.io/distroless/cc-debian13:nonroot

# This stage runs natively and cross-compiles, since Rust under emulation is very slow.
FROM --platform=$BUILDPLATFORM ${BUILD_BASE} AS build
ARG TARGETARCH
WORKDIR /source
COPY hack/image-build.sh hack/
RUN hack/image-build.sh toolchain "$TARGETARCH"
COPY . .
RUN --mount=type=cache,id=cloudmap-mcs-registry,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=cloudmap-mcs-target,target=/source/target,sharing=locked \
    hack/image-build.sh compile "$TARGETARCH" /cloudmap-mcs

# This base has the CA bundle that calls to AWS need, and no shell.
FROM ${RUN_BASE}
LABEL org.opencontainers.image.title="cloudmap-mcs" \
      org.opencontainers.image.description="Kubernetes Multi-Cluster Services on AWS Cloud Map" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /cloudmap-mcs /usr/local/bin/cloudmap-mcs
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/cloudmap-mcs"]
