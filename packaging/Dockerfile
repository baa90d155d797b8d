# Untested. From the repository's root: docker build -f packaging/Dockerfile -t sayso .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin sayso

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --home-dir /var/lib/sayso sayso \
    && install -d -o sayso -g sayso -m 700 /var/lib/sayso
COPY --from=build /source/target/release/sayso /usr/local/bin/
USER 10001
WORKDIR /var/lib/sayso
VOLUME /var/lib/sayso
EXPOSE 8787
ENTRYPOINT ["sayso"]
CMD ["serve", "--config", "/etc/sayso/sayso.toml"]
