# Builds TensorRT engines and serves with them. See docs/deploying.md.

FROM python:3.11-bookworm AS wheel
WORKDIR /opt/source
COPY . .
RUN python -m pip wheel --no-deps --wheel-dir /opt/dist .


# TensorRT comes as wheels, and NVIDIA's container toolkit brings in the host's driver.
FROM python:3.11-slim-bookworm AS serve
COPY --from=wheel /opt/dist /opt/dist
ENV PATH=/opt/talkport/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Or tensorrt-rtx. The cpu extra is for cloning, whose encoder always runs on the CPU.
ARG TENSORRT=tensorrt
RUN python -m venv /opt/talkport \
    && pip install --no-cache-dir "$(echo /opt/dist/*.whl)[$TENSORRT,cpu,serve,chat]"
# Open to all, so that a container may run as whoever owns the folders that it is given.
RUN mkdir -m 1777 /models /voices /cache
ENV HOME=/cache USER=talkport
USER 10001:10001
EXPOSE 8000
# Unlike urllib, http.client goes through no proxy that the environment names.
HEALTHCHECK --start-period=15m --timeout=10s CMD ["python", "-c", "import http.client; \
server = http.client.HTTPConnection('127.0.0.1', 8000); server.request('GET', '/health'); \
raise SystemExit(server.getresponse().status != 200)"]
ENTRYPOINT ["talkport", "serve", "--host=0.0.0.0", "--port=8000", "--voices=/voices"]
CMD ["/models/bundle"]
