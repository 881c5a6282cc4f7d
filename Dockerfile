# One image for every tune command. docs/compose.md describes the build arguments.
ARG BASE=python:3.11-slim-bookworm

FROM $BASE AS packages
ENV PATH=/opt/tune/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python -m venv /opt/tune

# PyPI's torch brings several GB of CUDA. Only torch itself comes from this index, which lacks our other pins.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY requirements.txt ./
RUN pip install --no-compile --no-deps --index-url "$TORCH_INDEX" --constraint requirements.txt torch

ARG EXTRAS=""
COPY . ./
RUN pip install --no-compile --constraint requirements.txt ".[s3,video${EXTRAS:+,$EXTRAS}]"

# The libraries' own tests, and what only a C++ compiler could use.
RUN cd /opt/tune/lib/python*/site-packages \
    && rm -rf torch/include torch/test pygame/docs pygame/examples \
    && find torch/bin -type f ! -name torch_shm_manager -delete \
    && find matplotlib numba pygame scipy sympy -type d -name tests -prune -exec rm -r {} +

FROM $BASE
COPY --from=packages /opt/tune /opt/tune
ENV PATH=/opt/tune/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Outside any home, so that the image runs as whichever user owns the mounted folder.
ENV XDG_CACHE_HOME=/var/cache/tune MPLCONFIGDIR=/var/cache/tune/matplotlib PYTHONPYCACHEPREFIX=/var/cache/tune/python
RUN useradd --create-home --uid 1000 tune && install --directory --owner tune /studies
WORKDIR /studies

# So that a new container need not compile: the kernels, and the bytecode of only those modules that tune loads.
RUN python -c "from tune.algorithms.compiled import warm_up; warm_up(); import tune.web.dashboard, tune.api.services" \
    && tune check ppo-lstm \
    && chmod -R a+rwX /var/cache/tune

USER 1000
EXPOSE 8080
CMD ["tune", "--help"]
