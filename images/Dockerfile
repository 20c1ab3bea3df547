# The same image as "make image" builds. From the top of the checkout:
#   docker build -f images/Dockerfile -t etcd-pilot:dev .
FROM golang:1.26 AS build
ARG VERSION=dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/usr/bin/etcd-pilot ./cmd/etcd-pilot \
 && install -d /out/bin /out/ko-app /out/opt && install -d -m 1777 /out/tmp \
 && for link in bin/sh etcd-manager go-runner ko-app/etcd-manager; do ln -s /usr/bin/etcd-pilot /out/$link; done \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /out /
COPY images/nsswitch.conf /etc/nsswitch.conf
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/etcd-pilot"]
