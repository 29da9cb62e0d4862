# compute-sanitizer and Nsight Compute, of which PyPI has no complete build.
FROM mambaorg/micromamba:2 AS tools
USER root
RUN micromamba create --yes --prefix /opt/nvidia/tools --channel conda-forge \
    cuda-sanitizer-api nsight-compute cuda-version=13.1

# The GPU's driver comes from the host, through the NVIDIA Container Toolkit.
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends clang-19 g++ libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

COPY --from=tools /opt/nvidia/tools /opt/nvidia/tools
ENV PATH=$PATH:/opt/nvidia/tools/bin PIP_NO_CACHE_DIR=1
COPY . /src
ARG EXTRAS=ray
RUN pip install "/src[$EXTRAS]" && python -m kernelproof_sandbox.build.install_compiler

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 kernelproof \
    && install --directory --owner kernelproof --mode 700 /data /cache /token
USER kernelproof

ENV KERNELPROOF_HOST=0.0.0.0 \
    KERNELPROOF_DB=/data/kernelproof.db \
    KERNELPROOF_CACHE_DIR=/cache
EXPOSE 8000
ENTRYPOINT ["kernelproof"]
CMD ["serve"]
