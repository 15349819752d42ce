#!/bin/sh
# Write random passwords to .env and a key for Dask's TLS to tls/, beside this script. Existing ones are kept.
set -eu
cd "$(dirname "$0")"
umask 077

if [ ! -e .env ]; then
    cat > .env <<END
POSTGRES_PASSWORD=$(openssl rand -hex 24)
PREFECT_API_AUTH_STRING=admin:$(openssl rand -hex 24)
AWS_ACCESS_KEY_ID=otcp$(openssl rand -hex 8)
AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 20)
END
fi

if [ ! -e tls/dask.key ]; then
    mkdir -p tls
    # One self-signed certificate is the authority and every node's identity: to hold its key is to belong.
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
        -subj /CN=otcp-dask -keyout tls/dask.key -out tls/dask.crt
    # The containers' user must read the files. The folder keeps the host's other users out.
    chmod 644 tls/dask.key tls/dask.crt
fi
