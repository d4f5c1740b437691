# From the root of the repository: docker build -f deploy/Dockerfile -t everflow:0.1.0 .
FROM python:3.12-slim AS build
# "cluster,cuda" for NVIDIA GPUs.
ARG EXTRAS=cluster
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/everflow/venv \
    && /opt/everflow/venv/bin/pip install --no-cache-dir ".[${EXTRAS}]" "keras>=3.16"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp everflow
COPY --from=build /opt/everflow/venv /opt/everflow/venv
COPY examples /opt/everflow/examples
ENV PATH=/opt/everflow/venv/bin:$PATH
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["everflow"]
CMD ["--help"]
