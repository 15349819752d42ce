# Run ./make-secrets.sh, edit job.toml, then: docker compose up --build --detach
name: otcp

x-otcp: &otcp
  image: otcp-dist
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-dask: &dask
  <<: *otcp
  env_file: dask.env
  secrets:
    - { source: dask-certificate, target: /etc/otcp-tls/dask.crt }
    - { source: dask-key, target: /etc/otcp-tls/dask.key }

x-s3: &s3
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run make-secrets.sh}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run make-secrets.sh}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-secrets.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *otcp
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    env_file: prefect-server.env
    environment:
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?run make-secrets.sh}
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run make-secrets.sh}
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    restart: unless-stopped
    command: [server, /data, --address, "0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID:?run make-secrets.sh}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY:?run make-secrets.sh}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: ["minio:/data"]
    ports: ["127.0.0.1:9000:9000"]

  bucket:
    <<: *otcp
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('otcp', exist_ok=True)"]
    environment: *s3
    depends_on: [minio]

  dask-scheduler:
    <<: *dask
    command: [dask, scheduler, --host, "tls://0.0.0.0:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  dask-worker:
    <<: *dask
    command: [dask, worker, "tls://dask-scheduler:8786", --nthreads, "2", --memory-limit, 4GiB, --preload, otcp_dist.runtime.allocator, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    environment: *s3
    deploy: { replicas: 2 }
    depends_on: [dask-scheduler]

  serve:
    <<: *dask
    command: [otcp, serve, /etc/otcp/job.toml]
    environment:
      <<: *s3
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?run make-secrets.sh}
      OTCP_WEBHOOK: ${OTCP_WEBHOOK:-}
    volumes: ["./job.toml:/etc/otcp/job.toml:ro"]
    depends_on:
      prefect: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }
      dask-worker: { condition: service_started }

secrets:
  dask-certificate: { file: tls/dask.crt }
  dask-key: { file: tls/dask.key }

volumes:
  postgres:
  minio:
