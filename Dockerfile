# The image of `recmodels`, for CPUs. See docs/containers.md.
FROM python:3.11-slim AS build
ARG EXTRAS=mysql,postgresql,redis,s3
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/recmodels/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/recmodels && pip install --constraint constraints.txt --index-url "$TORCH_INDEX" --no-deps torch
COPY pyproject.toml prefect.yaml README.md LICENSE ./
COPY recmodels recmodels
COPY flows flows
COPY tasks tasks
RUN pip install --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/recmodels /opt/recmodels
# Any uid can run the image: Prefect's database goes to the mounted directory, and its UI is unpacked in /tmp.
ENV PATH=/opt/recmodels/bin:$PATH \
    HOME=/tmp \
    USER=recmodels \
    PREFECT_HOME=/data/.prefect \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["recmodels"]
CMD ["--help"]
