# An image for `kubernetes.runtime_image`, or with BASE, your trainer's image with respot added.
# From the root of a clone:
#   docker build -f k8s/Dockerfile -t IMAGE .
#   docker build -f k8s/Dockerfile -t IMAGE --build-arg BASE=YOUR-IMAGE .
ARG BASE=debian:stable-slim

FROM mambaorg/micromamba:2 AS bundle
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
RUN --mount=type=bind,target=/src /src/k8s/bundle.sh /out && mkdir /links && ln -s /opt/respot/bin/respot /links

FROM ${BASE}
COPY --from=bundle /out/respot /opt/respot
COPY --from=bundle /links /usr/local/bin
