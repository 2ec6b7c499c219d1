# An image that runs a muster store. Build it from the top of the repository:
#   docker build -f deploy/Dockerfile -t muster .
FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN scripts/build && install -s build/bin/muster /muster

FROM debian:12-slim
COPY --from=build /muster /usr/local/bin/muster
RUN install -d -o 65532 -g 65532 /var/lib/muster
USER 65532:65532
# The store keeps its token in /var/lib/muster/token, unless MUSTER_TOKEN gives one.
ENV XDG_CONFIG_HOME=/var/lib
EXPOSE 29400-29499
ENTRYPOINT ["muster"]
CMD ["serve", "--state", "/var/lib/muster", "--job-ports", "29401-29499"]
