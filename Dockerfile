FROM python:3.12-slim AS build
COPY . /src
RUN python -m venv /opt/dueline \
 && /opt/dueline/bin/pip install --no-cache-dir --constraint /src/constraints.txt '/src[cassandra,gateway,history,postgresql,runner,scheduler,tracing]'

FROM python:3.12-slim
COPY --from=build /opt/dueline /opt/dueline
RUN useradd --system --uid 10001 dueline && install --directory --owner dueline /var/lib/dueline
USER dueline
WORKDIR /var/lib/dueline
ENV PATH=/opt/dueline/bin:$PATH DUELINE_STATE_DIR=/var/lib/dueline DUELINE_METRICS_HOST=0.0.0.0 DUELINE_METRICS_PORT=9100
ENTRYPOINT ["dueline"]
CMD ["scheduler"]
