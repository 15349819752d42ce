# One image for the Prefect server, Dask and `otcp serve`: Dask needs the same packages on every node.
# Build from the top of the repository: docker build -f deploy/Dockerfile -t otcp-dist .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md constraints.txt ./
COPY otcp_dist otcp_dist
COPY flows flows
RUN python -m venv /opt/otcp && /opt/otcp/bin/pip install --no-cache-dir -c constraints.txt ".[delta,s3]"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 otcp
COPY --from=build /opt/otcp /opt/otcp
# The install is read-only, so compiled kernels and the Prefect UI's files go to the home folder.
ENV PATH=/opt/otcp/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/home/otcp/.cache/numba \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/otcp/.cache/prefect-ui \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1
USER 10001
WORKDIR /home/otcp
CMD ["otcp", "serve", "/etc/otcp/job.toml"]
