# `--build-arg SOURCE=prebuilt` takes the files of dist/ instead of compiling.
ARG SOURCE=compiled

FROM docker.io/library/rust:1.95-bookworm AS compiled
WORKDIR /src
COPY . .
# Naming the target keeps the static linking away from procedural macros.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" -p taskaction-operator \
 && install -D "target/$target/release/taskaction-operator" /dist/taskaction-operator \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /dist/etc/ssl/certs/ca-certificates.crt

FROM scratch AS prebuilt
COPY dist/ /dist/

FROM ${SOURCE} AS files

FROM scratch
LABEL org.opencontainers.image.title="taskaction-operator" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=files /dist/ /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/taskaction-operator"]
