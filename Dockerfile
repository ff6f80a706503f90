FROM python:3.11-slim AS build
RUN python -m venv /opt/sensorfit
WORKDIR /source
COPY . .
RUN /opt/sensorfit/bin/pip install --no-cache-dir --constraint constraints.txt '.[cluster,mqtt]'

FROM python:3.11-slim
# A new volume takes the owner of the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home sensorfit && install --directory --owner sensorfit --group sensorfit \
    /data /tokens /tokens/simulator /tokens/bridge /tokens/prometheus
COPY --from=build /opt/sensorfit /opt/sensorfit
ENV PATH=/opt/sensorfit/bin:$PATH
ENV SENSORFIT_HOST=0.0.0.0 SENSORFIT_PORT=8000 SENSORFIT_DATA=/data SENSORFIT_STATE=/data/mqtt
USER 10001
WORKDIR /home/sensorfit
# The cache stays writable: compiled code is for one kind of processor, and on another the server compiles afresh.
RUN sensorfit compile
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["python", "-m", "sensorfit_service.probe"]
ENTRYPOINT ["sensorfit"]
CMD ["serve"]
