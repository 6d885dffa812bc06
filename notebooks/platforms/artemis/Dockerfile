# Build this in a checkout of Ares:  docker build -f notebooks/platforms/artemis/Dockerfile .
FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends libseccomp2 && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY ares_kernel /src/ares_kernel
# Add the packages that the assignment needs to the end of this line.
RUN pip install --no-cache-dir "/src[pytest]"
