# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/fleetwarden:0.1.0 .

# Both stages are Debian 12, so the binary finds the C library that it was linked against.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package fleetwarden --bin fleetwarden

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/fleetwarden /usr/local/bin/fleetwarden
COPY LICENSE /usr/share/doc/fleetwarden/LICENSE
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/usr/local/bin/fleetwarden"]
