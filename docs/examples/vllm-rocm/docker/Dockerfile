ARG BASE_IMAGE
ARG RUST_IMAGE

# Each compiling stage copies only what it reads, so other changes leave it cached.
FROM ${BASE_IMAGE} AS native
ARG ROCM_ARCHS
WORKDIR /src
COPY csrc/ ./
RUN --network=none ls *.c \
    | xargs -n 1 -P "${MAX_JOBS:-1}" gcc -O2 -fPIC -DARCHS="\"$ROCM_ARCHS\"" -c \
    && gcc -shared -o /kernels.so *.o && echo "compiled native"

FROM ${RUST_IMAGE} AS rust-object
COPY frontend/ /src/
RUN --network=none rustc -O --crate-type lib --emit obj -o /frontend.o /src/lib.rs \
    && echo "compiled rust"

FROM ${BASE_IMAGE} AS rust
COPY --from=rust-object /frontend.o /
RUN --network=none gcc -shared -o /frontend.so /frontend.o

FROM ${BASE_IMAGE} AS package
COPY packaging/ /tree/miniserve-1.0.dist-info/
COPY miniserve/ /tree/miniserve/
COPY --from=native /kernels.so /tree/miniserve/
COPY --from=rust /frontend.so /tree/miniserve/
RUN --network=none mkdir /dist && python3 -m wheel pack --dest-dir /dist /tree

FROM scratch AS wheel
COPY --from=package /dist/ /

FROM ${BASE_IMAGE} AS image
RUN --network=none --mount=from=wheel,target=/dist \
    python3 -m zipfile --extract /dist/*.whl /usr/lib/python3/dist-packages
COPY tests/ /opt/tests/

FROM image AS smoke-check
RUN --network=none python3 -c 'import miniserve; print(miniserve.archs())' >/archs.txt

FROM scratch AS smoke
COPY --from=smoke-check /archs.txt /
