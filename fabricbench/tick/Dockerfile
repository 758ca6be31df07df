# The image for `collector.image`, where a tick can reach no index. Build it in this folder.
# It holds only the wheels: the code still comes from the stack.
ARG BASE=python:3.12.11-slim-bookworm
FROM $BASE
ARG PIP_INDEX_URL
COPY requirements.txt requirements-bucket.txt /tmp/
RUN pip install --no-cache-dir --no-deps --only-binary=:all: -r /tmp/requirements.txt -r /tmp/requirements-bucket.txt
