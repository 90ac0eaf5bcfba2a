ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM ${BASE_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/muster /usr/local/bin/muster
RUN mkdir -p /var/lib/muster && chown 7420:7420 /var/lib/muster \
    && echo 'muster:x:7420:7420::/var/lib/muster:/bin/sh' >>/etc/passwd && echo 'muster:x:7420:' >>/etc/group
USER 7420:7420
ENV MUSTER_HOME=/var/lib/muster
EXPOSE 7420
ENTRYPOINT ["muster"]
CMD ["server", "--listen", "0.0.0.0:7420"]
