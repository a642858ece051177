# From the root of the repository: docker build -f docs/deploy/Dockerfile -t rp-dag .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build && mkdir -m 0700 /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/rp-dag /rp-dag
COPY --from=build --chown=65532:65532 /empty /data
# rp-dag check unpacks a backup there.
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
# The console listens beyond loopback here, so the worker starts only with RPDAG_TOKEN.
ENV RPDAG_DATA=/data RPDAG_HTTP=0.0.0.0:7450
VOLUME /data
EXPOSE 7450
ENTRYPOINT ["/rp-dag"]
CMD ["serve"]
