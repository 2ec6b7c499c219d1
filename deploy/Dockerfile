# From the top of the repository: docker build -f deploy/Dockerfile -t muster .
FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN scripts/build && install -s build/bin/muster /muster

FROM debian:12-slim
COPY --from=build /muster /usr/local/bin/muster
RUN install -d -o 65532 -g 65532 /var/lib/muster
USER 65532:65532
EXPOSE 29400
ENTRYPOINT ["muster"]
CMD ["serve", "--state", "/var/lib/muster"]
