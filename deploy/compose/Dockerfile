FROM debian:12
COPY . /source
RUN cd /source \
 && deploy/install-deps build \
 && apt-get install --yes --no-install-recommends openssh-client rclone \
 && cmake --preset release -B /build -DBUILDML_TESTS=OFF \
 && cmake --build /build \
 && cmake --install /build \
 && rm -rf /build /root/.cache /var/lib/apt/lists/* \
 && useradd --system --home-dir /var/lib/buildml --create-home buildml
USER buildml
ENTRYPOINT ["buildd-ml"]
