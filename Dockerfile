FROM python:3.14-slim

# `api`, `ingest` or `scorer`, which runs the desk too. Only the scorer's image holds torch, whose one build serves CPU and GPU.
ARG EXTRAS

COPY pyproject.toml setup.py constraints.txt README.md /source/
COPY extension /source/extension
COPY migrations /source/migrations
COPY models /source/models
COPY services /source/services
COPY stream /source/stream
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[${EXTRAS:?}]" \
    && rm -r /source \
    && useradd --uid 10001 --create-home threadcred \
    && install -d -o threadcred /home/threadcred/.cache

USER threadcred
WORKDIR /home/threadcred
ENTRYPOINT ["threadcred"]
