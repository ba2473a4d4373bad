# The last stage serves on a CPU, and the stage `export` makes bundles. See docs/deploying.md.

FROM python:3.11-bookworm AS wheel
WORKDIR /opt/source
COPY . .
# A wheel whose kernels did not compile still installs, and would make a slow image unnoticed.
RUN python -m pip wheel --no-deps --wheel-dir /opt/dist . \
    && python -m zipfile --list /opt/dist/*.whl | grep libtalkport_kernels.so


FROM python:3.11-slim-bookworm AS runtime
COPY --from=wheel /opt/dist /opt/dist
ENV PATH=/opt/talkport/bin:$PATH
RUN python -m venv /opt/talkport \
    && pip install --no-cache-dir "$(echo /opt/dist/*.whl)[cpu,serve,chat]"
# Open to all, so that a container may run as whoever owns the folders that it is given.
RUN mkdir -m 1777 /models /voices /cache
ENV HOME=/cache USER=talkport


FROM runtime AS export
# An index with CPU builds of torch saves gigabytes of CUDA libraries, which exporting never uses.
ARG TORCH_INDEX
RUN pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch==2.13.0 \
    && pip install --no-cache-dir "$(echo /opt/dist/*.whl)[export]"
USER 10001:10001
ENTRYPOINT ["talkport", "export", "--output=/models/bundle"]
CMD ["demo"]


FROM runtime AS serve
USER 10001:10001
EXPOSE 8000
# Unlike urllib, http.client goes through no proxy that the environment names.
HEALTHCHECK --start-period=5m --timeout=10s CMD ["python", "-c", "import http.client; \
server = http.client.HTTPConnection('127.0.0.1', 8000); server.request('GET', '/health'); \
raise SystemExit(server.getresponse().status != 200)"]
ENTRYPOINT ["talkport", "serve", "--host=0.0.0.0", "--port=8000", "--voices=/voices"]
CMD ["/models/bundle"]
