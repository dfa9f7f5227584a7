FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# For servers reached over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/lockbench /usr/local/bin/
RUN useradd --uid 10001 --create-home lockbench
USER 10001
WORKDIR /home/lockbench
ENTRYPOINT ["lockbench"]
