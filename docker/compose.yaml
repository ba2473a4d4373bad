# `up` starts only `serve`. Name any other service to run it. See docs/deploying.md.
name: talkport

x-server: &server
  # Docker's published ports pass by the host's firewall, so other machines must be asked for.
  ports: ["${TALKPORT_PUBLISH:-127.0.0.1:8000}:8000"]
  environment: [TALKPORT_API_KEY]
  init: true # a first process ignores SIGTERM until it has a handler, as while a model loads
  stop_grace_period: 30s # the server drains for up to 25 s

x-tensorrt: &tensorrt
  image: talkport:tensorrt
  build:
    context: ..
    dockerfile: docker/tensorrt.Dockerfile
    args: [TENSORRT]
  # A stage that fails the self-check is built again, into the bundle's folder.
  volumes: ["models:/models", "voices:/voices", "cache:/cache"]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
  pull_policy: build

services:
  serve:
    <<: *server
    image: talkport:cpu
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
    volumes: ["models:/models:ro", "voices:/voices"]
    pull_policy: build # a registry's image of this name would be a stranger's

  export:
    profiles: [export]
    image: talkport:export
    build:
      context: ..
      dockerfile: docker/cpu.Dockerfile
      target: export
      args: [TORCH_INDEX]
    environment: [HF_TOKEN]
    volumes: ["models:/models", "cache:/cache"]
    init: true
    pull_policy: build

  build-engines:
    <<: *tensorrt
    profiles: [engines]
    entrypoint: [talkport, build, /models/bundle]
    healthcheck: { disable: true }
    init: true

  serve-tensorrt:
    <<: [*server, *tensorrt]
    profiles: [tensorrt]

volumes:
  models:
  voices:
  cache:
