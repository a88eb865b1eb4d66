# BASE can be any image based on Debian 12 or later. It needs no CUDA: torch brings its own.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
# libjpeg-turbo has one name on Debian and another on Ubuntu.
# Debian drops old versions from its archive, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    '?not(?virtual)?or(?exact-name(libjpeg62-turbo),?exact-name(libjpeg-turbo8))' \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libjpeg-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
WORKDIR /src
COPY CMakeLists.txt LICENSE README.md constraints.txt pyproject.toml ./
COPY tf2torch tf2torch
# tensorflow-cpu has no GPU code at all, so it cannot take the GPU from torch.
ARG TENSORFLOW="tensorflow-cpu==2.22.*"
RUN /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt \
    ".[image,audio,arrow,s3,gcs,http,array-record]" "${TENSORFLOW}"

FROM python
COPY --from=build /opt/venv /opt/venv
COPY examples /opt/tf2torch/examples
RUN useradd --create-home --uid 1000 trainer
USER 1000
WORKDIR /home/trainer
ENV PATH=/opt/venv/bin:${PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["python", "/opt/tf2torch/examples/train.py"]
