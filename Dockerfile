ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN command -v protoc || (apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev)
COPY . /source
RUN cargo install --locked --path /source --features etcd --root /built

FROM ${BASE_IMAGE} AS etcd
RUN command -v etcd || (apt-get update && apt-get install -y --no-install-recommends etcd-server etcd-client)
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/ebb-etcd
USER 10001:10001
ENTRYPOINT ["etcd"]

FROM ${BASE_IMAGE} AS ebb
COPY --from=build /built/bin/ebb /usr/local/bin/
COPY docker/ /etc/ebb/
# A new volume takes the owner of the folder that it covers.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/ebb /var/lib/ebb-agents /var/lib/ebb-operator
USER 10001:10001
ENTRYPOINT ["ebb"]
