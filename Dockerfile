# docs/getting-started.md says how to run the image, and that no engine has built it yet.

FROM mambaorg/micromamba:2 AS conda

FROM debian:12 AS build
COPY --from=conda /bin/micromamba /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
WORKDIR /snug
COPY . .
RUN ./dev package

FROM debian:12-slim
# NVIDIA's Vulkan driver, which its container toolkit mounts, needs the last two.
RUN --mount=from=build,source=/snug/build/packages,target=/packages \
    apt-get update && \
    apt-get install -y --no-install-recommends systemd-standalone-sysusers /packages/snug_*.deb mesa-vulkan-drivers \
      libegl1 libxext6 && \
    rm -rf /var/lib/apt/lists/* && \
    install -d -o snug -g snug /var/lib/snug
ENV SNUG_HOST=0.0.0.0:11434 SNUG_MODELS=/var/lib/snug/models NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
USER snug
WORKDIR /var/lib/snug
VOLUME /var/lib/snug
EXPOSE 11434
ENTRYPOINT ["snug"]
CMD ["serve"]
