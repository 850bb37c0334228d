# `--build-arg SOURCE=prebuilt` takes the files of dist/ instead of compiling.
ARG SOURCE=compiled

FROM docker.io/library/rust:1.95-bookworm AS compiled
WORKDIR /src
COPY . .
RUN release/compile /dist

FROM scratch AS prebuilt
COPY dist/ /dist/

FROM ${SOURCE} AS files

FROM scratch
LABEL org.opencontainers.image.title="taskaction-operator" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=files /dist/ /
# So that a Pod can run `kubectl-taskaction wait`, by that name.
ENV PATH=/
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/taskaction-operator"]
