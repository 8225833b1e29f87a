# One image with provider-demo and consumer-demo. docker-compose.yml runs them.
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package provider-demo --package consumer-demo

FROM debian:trixie-slim
# curl is for the health check, and the roots are for rediss:// and amqps://.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home demo
COPY --from=build /source/target/release/provider-demo /source/target/release/consumer-demo /usr/local/bin/
USER 10001
CMD ["provider-demo"]
