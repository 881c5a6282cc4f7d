# One image for every tune command. docs/compose.md describes the build arguments.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /source

# PyPI's torch brings several GB of CUDA. Only torch itself comes from this index, which lacks our other pins.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY requirements.txt ./
RUN pip install --no-deps --index-url "$TORCH_INDEX" --constraint requirements.txt torch

ARG EXTRAS=""
COPY . ./
RUN pip install --constraint requirements.txt ".${EXTRAS:+[$EXTRAS]}"

RUN useradd --create-home --uid 1000 tune && install --directory --owner tune /studies
USER 1000
WORKDIR /studies

# So that a new container need not compile. Numba keys its cache by CPU, so on another CPU it compiles again.
RUN python -c "from tune.algorithms.compiled import warm_up; warm_up()"

EXPOSE 8080
CMD ["tune", "--help"]
