ARG TOOLBOX

# A real dependency would be fetched at its pin. These two compile the pin into a library.
FROM ${TOOLBOX} AS transport
ARG TRANSPORT_PIN=1.4.0
COPY dependency.c /src/
RUN --network=none gcc -shared -fPIC -DPIN="\"$TRANSPORT_PIN\"" -o /libtransport.so \
    /src/dependency.c && echo "compiled transport"

FROM ${TOOLBOX} AS allocator
ARG ALLOCATOR_PIN=0.9.2
COPY dependency.c /src/
RUN --network=none gcc -shared -fPIC -DPIN="\"$ALLOCATOR_PIN\"" -o /liballocator.so \
    /src/dependency.c && echo "compiled allocator"

FROM ${TOOLBOX}
COPY --from=transport /libtransport.so /usr/lib/
COPY --from=allocator /liballocator.so /usr/lib/
