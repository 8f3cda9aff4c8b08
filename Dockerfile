# The server on a CPU. See docs/server.md.
FROM python:3.14-slim

COPY . /source
RUN pip install --no-cache-dir /source \
    && useradd --create-home --uid 1000 joint \
    && install --directory --owner joint /data

USER joint
ENV JOINT_STORE=/data/voices.db
RUN joint fetch

VOLUME /data
EXPOSE 8000 50051
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
# A non-loopback host requires JOINT_API_KEY: without it the server exits.
ENTRYPOINT ["joint", "serve", "--host", "0.0.0.0"]
