# Build from the top of the checkout: docker build -f deploy/Dockerfile -t prostate-annotator .
# PyTorch's own package brings the CUDA libraries, so one image serves every process.
# The slim image would not do: it has no compiler for pyjpegls.
FROM python:3.14

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements.txt /tmp/
RUN pip install -r /tmp/requirements.txt
RUN --mount=target=/source pip install --no-deps /source

RUN useradd --system --create-home annotator && install -d -o annotator -m 700 /data
USER annotator
ENV ANNOTATOR_DATA_DIR=/data
ENTRYPOINT ["prostate-annotator"]
