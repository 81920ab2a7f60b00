ARG METAHARNESS_IMAGE=python:3.12-slim
FROM ${METAHARNESS_IMAGE}
WORKDIR /app
COPY make.py ./
RUN python3 make.py && rm make.py
