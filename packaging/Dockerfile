# docker build -t vramcast -f packaging/Dockerfile dist
# docker run --rm -it -v "$PWD":/project vramcast trace run --gpu t4 train.py
FROM python:3.12-slim
ARG PACKAGES="torch==2.16.0 torchvision"
RUN pip install --no-cache-dir $PACKAGES
COPY vramcast-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/vramcast-*.whl && rm /tmp/vramcast-*.whl
WORKDIR /project
CMD ["vramcast", "doctor"]
