# From the project's root: docker build -f conf/kubernetes/Dockerfile -t tenbin-controller:0.1.0 .
FROM rust:1.95-bookworm AS build
COPY . /tenbin
RUN cargo install --locked --path /tenbin/control/controller --root /out

FROM debian:bookworm-slim
COPY --from=build /out/bin/tenbin-controller /usr/local/bin/
USER 65534
ENTRYPOINT ["tenbin-controller"]
